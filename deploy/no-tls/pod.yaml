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
            - {name: PLAINSERVE_TLS_CERT_FILE, $patch: delete}
            - {name: PLAINSERVE_TLS_KEY_FILE, $patch: delete}
            - {name: PLAINSERVE_TLS_CA_FILE, $patch: delete}
          volumeMounts:
            - {mountPath: /etc/plainserve/tls, $patch: delete}
      volumes:
        - {name: tls, $patch: delete}
