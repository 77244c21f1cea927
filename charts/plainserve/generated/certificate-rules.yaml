# Generated from deploy/serving/certificate-rbac.yaml by `make generate`.
- apiGroups: ['']
  resources: [secrets]
  verbs: [create]
