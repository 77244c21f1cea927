apiVersion: apps/v1
kind: Deployment
metadata:
  name: each
spec:
  template:
    spec:
      initContainers:
        - {name: certificate, $patch: delete}
      containers:
        - name: plainserve
          env:
            - {name: PLAINSERVE_PLAINTEXT_LOOPBACK, $patch: delete}
      volumes:
        - name: tls
          secret: {secretName: plainserve-tls, optional: null}
