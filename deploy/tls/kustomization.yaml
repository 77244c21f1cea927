# TLS with a certificate of your own, on loopback too. List this under `components` in an overlay of
# deploy or deploy/extractor-only.
#
# It needs the Secret plainserve-tls in plainserve-system, with tls.crt, tls.key and ca.crt, as
# cert-manager writes them. The certificate must name each service that you run:
#   plainserve-extractor.plainserve-system.svc
#   plainserve-serving.plainserve-system.svc
#   plainserve-booster.plainserve-system.svc
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - path: server.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/name=plainserve}
  - path: client.yaml
    target: {kind: Deployment, name: plainserve-serving}
  - patch: '{$patch: delete, kind: Role, metadata: {name: each}}'
    target: {kind: Role|RoleBinding, name: plainserve-(serving|extractor)-certificate}
