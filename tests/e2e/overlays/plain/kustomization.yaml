# The installation of the real cluster, with a stand-in for the downloader.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../../localcluster/real_cluster/deploy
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
