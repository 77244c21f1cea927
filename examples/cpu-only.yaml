# A 0.5B model on llama.cpp, for a cluster without GPUs. It answers at
# http://tiny.<namespace>.svc:8000 as "tiny".
apiVersion: workload.serving.volcano.sh/v1alpha1
kind: ModelBooster
metadata:
  name: tiny
spec:
  backend:
    type: LlamaCpp
    modelURI: hf://Qwen/Qwen2.5-0.5B-Instruct-GGUF
    modelFiles: ["*q4_k_m*"] # one of the repository's quantisations
    workers:
      - image: ghcr.io/ggml-org/llama.cpp:server-b9265
        resources:
          requests:
            cpu: "1"
            memory: 1Gi
        config:
          ctx-size: 4096
          threads: 1
