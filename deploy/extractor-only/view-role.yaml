# The part of ../users that concerns the extractor. It grants nothing on other operators' models.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: plainserve-view
  labels:
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [plainserve.io]
    resources: [failures]
    verbs: [list, watch]
