# Generated from deploy/users/roles.yaml by `make generate`.
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: plainserve-view
    labels: {rbac.authorization.k8s.io/aggregate-to-view: 'true'}
  rules:
  - apiGroups: [workload.serving.volcano.sh]
    resources: [modelboosters, modelservings]
    verbs: [get, list, watch]
  - apiGroups: [workload.serving.volcano.sh]
    resources: [modelboosters/status, modelservings/status, modelboosters/scale, modelservings/scale]
    verbs: [get]
  - apiGroups: [plainserve.io]
    resources: [failures]
    verbs: [list, watch]
  - apiGroups: [plainserve.io]
    resources: [servingstatuses, boosterstatuses]
    verbs: [get, list]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [plainserve-serving, plainserve-booster]
    verbs: [get, list]
- apiVersion: rbac.authorization.k8s.io/v1
  kind: ClusterRole
  metadata:
    name: plainserve-edit
    labels: {rbac.authorization.k8s.io/aggregate-to-edit: 'true'}
  rules:
  - apiGroups: [workload.serving.volcano.sh]
    resources: [modelboosters, modelservings]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [workload.serving.volcano.sh]
    resources: [modelboosters/scale, modelservings/scale]
    verbs: [get, update, patch]
