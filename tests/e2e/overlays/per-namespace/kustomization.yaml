apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../../deploy/per-namespace
images:
  - {name: plainserve, newName: localhost/plainserve, newTag: e2e}
patches:
  - patch: |
      apiVersion: apps/v1
      kind: Deployment
      metadata: {name: plainserve-booster, namespace: plainserve-system}
      spec:
        template:
          spec:
            containers:
              - name: plainserve
                env:
                  - {name: PLAINSERVE_DOWNLOADER_IMAGE, value: "localhost/stand-in-downloader:1"}
