# Serving's init container creates the Secret with the certificate of all three services.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plainserve-serving-certificate
rules:
  # RBAC cannot narrow a create by name.
  - apiGroups: [""]
    resources: [secrets]
    verbs: [create]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plainserve-serving-certificate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plainserve-serving-certificate}
subjects:
  - {kind: ServiceAccount, name: plainserve-serving, namespace: plainserve-system}
