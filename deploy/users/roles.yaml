# These extend Kubernetes' own view, edit and admin roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plainserve-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [workload.serving.volcano.sh]
    resources: [modelboosters, modelservings]
    verbs: [get, list, watch]
  - apiGroups: [workload.serving.volcano.sh]
    resources: [modelboosters/status, modelservings/status, modelboosters/scale, modelservings/scale]
    verbs: [get]
  # The API server stores none of these: they stand for the gRPC methods.
  - apiGroups: [plainserve.io]
    resources: [failures]
    verbs: [list, watch]
  - apiGroups: [plainserve.io]
    resources: [servingstatuses, boosterstatuses]
    verbs: [get, list]
  # `plainserve why` reads these Leases to tell whether the services run. A user of another
  # namespace needs a ClusterRoleBinding for that.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [plainserve-serving, plainserve-booster]
    verbs: [get, list]
---
# A model runs any pod that its namespace admits, as a Deployment does. So this extends only `edit`,
# which writes Deployments already, and nothing here binds it by itself.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plainserve-edit
  labels:
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
  - apiGroups: [workload.serving.volcano.sh]
    resources: [modelboosters, modelservings]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
  - apiGroups: [workload.serving.volcano.sh]
    resources: [modelboosters/scale, modelservings/scale]
    verbs: [get, update, patch]
