# Without serving, the extractor has to make its own certificate.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: plainserve-extractor
  namespace: plainserve-system
spec:
  template:
    spec:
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
      volumes:
        # The pod starts without this Secret. The kubelet mounts it once the init container ends.
        - name: tls
          secret: {optional: true}
