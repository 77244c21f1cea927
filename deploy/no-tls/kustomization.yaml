# gRPC without TLS, for a service mesh that encrypts it. List this under `components` in an overlay.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  # This removes the init container that makes the certificate.
  - ../tls
patches:
  - path: pod.yaml
    target: {kind: Deployment, labelSelector: app.kubernetes.io/name=plainserve}
