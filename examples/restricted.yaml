# A model for a namespace that enforces the restricted Pod Security Standard.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: restricted-cache
spec:
  accessModes: [ReadWriteOnce] # pods on several nodes need ReadWriteMany
  resources:
    requests:
      storage: 5Gi
---
apiVersion: workload.serving.volcano.sh/v1alpha1
kind: ModelBooster
metadata:
  name: restricted
spec:
  backend:
    type: LlamaCpp
    modelURI: hf://Qwen/Qwen2.5-0.5B-Instruct-GGUF
    modelFiles: ["*q4_k_m*"]
    cacheURI: pvc://restricted-cache
    workers:
      - image: ghcr.io/ggml-org/llama.cpp:server-b9265
        resources:
          requests:
            cpu: "1"
            memory: 1Gi
        config:
          ctx-size: 4096
          threads: 1
        podTemplate:
          spec:
            securityContext:
              runAsNonRoot: true
              runAsUser: 2000
              fsGroup: 2000 # lets the downloader write to the claim
              fsGroupChangePolicy: OnRootMismatch
              seccompProfile: {type: RuntimeDefault}
            initContainers:
              - name: downloader
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
            containers:
              - name: engine
                securityContext:
                  allowPrivilegeEscalation: false
                  capabilities: {drop: [ALL]}
