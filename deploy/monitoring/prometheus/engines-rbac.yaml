# For engines.yaml, if Prometheus may not list pods everywhere already. Put its account in `subjects`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plainserve-engine-discovery
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: plainserve-engine-discovery
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: plainserve-engine-discovery}
subjects:
  - {kind: ServiceAccount, name: prometheus, namespace: monitoring}
