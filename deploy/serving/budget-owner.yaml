# Lets an overlay's prefix or suffix also rename the ClusterRole where serving's flag and its own
# rule name it.
nameReference:
  - kind: ClusterRole
    fieldSpecs:
      - {kind: ClusterRole, path: rules/resourceNames}
      - {kind: Deployment, path: spec/template/spec/containers/env/value}
