apiVersion: apps/v1
kind: Deployment
metadata:
  name: each
spec:
  template:
    spec:
      containers:
        - name: plainserve
          env:
            - {name: PLAINSERVE_NAMESPACE, value: team-a}
