# deploy/ as it is, with the image that the node has.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../../deploy
images:
  - {name: plainserve, newName: localhost/plainserve, newTag: e2e}
