apiVersion: apps/v1
kind: Deployment
metadata:
  name: plainserve-serving
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: plainserve
      app.kubernetes.io/component: serving
  template:
    metadata:
      labels:
        app.kubernetes.io/name: plainserve
        app.kubernetes.io/component: serving
    spec:
      serviceAccountName: plainserve-serving
      initContainers:
        - name: certificate
          image: plainserve
          imagePullPolicy: IfNotPresent
          command: [python, -m, plainserve.service.certificate]
          args: ["$(POD_NAMESPACE)", plainserve-grpc-tls, /etc/plainserve/tls]
          env:
            - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 1Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: tls, mountPath: /etc/plainserve/tls, readOnly: true}
      containers:
        - name: plainserve
          command: [plainserve-serving]
          ports:
            - {name: grpc, containerPort: 7102}
            - {name: metrics, containerPort: 9102}
          env:
            - {name: PLAINSERVE_GRPC_ADDRESS, value: "0.0.0.0:7102"}
            - {name: PLAINSERVE_METRICS_ADDRESS, value: "0.0.0.0:9102"}
            - name: PLAINSERVE_EXTRACTOR_ADDRESS
              value: plainserve-extractor.plainserve-system.svc:7101
            - name: PLAINSERVE_BOOSTER_ADDRESS
              value: plainserve-booster.plainserve-system.svc:7103
            - {name: PLAINSERVE_BUDGET_OWNER, value: plainserve-serving}
            - {name: PLAINSERVE_TOKEN_FILE, value: /var/run/secrets/plainserve/token}
            - {name: PLAINSERVE_TLS_CA_FILE, value: /etc/plainserve/tls/ca.crt}
          volumeMounts:
            - {name: grpc-token, mountPath: /var/run/secrets/plainserve, readOnly: true}
      volumes:
        # The pod starts without this Secret. The kubelet mounts it once the init container ends.
        - name: tls
          secret: {optional: true}
        # The API server does not accept this audience, so a peer cannot act as serving there.
        - name: grpc-token
          projected:
            sources:
              - serviceAccountToken: {audience: plainserve, expirationSeconds: 3600, path: token}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: plainserve-serving
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: plainserve
      app.kubernetes.io/component: serving
