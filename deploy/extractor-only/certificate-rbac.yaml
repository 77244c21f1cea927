# For the init container in certificate.yaml.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plainserve-extractor-certificate
  namespace: plainserve-system
  labels: {app.kubernetes.io/component: extractor}
rules:
  # RBAC cannot narrow a create by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plainserve-extractor-certificate
  namespace: plainserve-system
  labels: {app.kubernetes.io/component: extractor}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plainserve-extractor-certificate}
subjects:
  - {kind: ServiceAccount, name: plainserve-extractor, namespace: plainserve-system}
