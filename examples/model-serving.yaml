# A ModelServing takes pods of your own, for any engine. It gets no Service, so one follows it.
# Here llama.cpp fetches the model by itself.
apiVersion: workload.serving.volcano.sh/v1alpha1
kind: ModelServing
metadata:
  name: own
spec:
  replicas: 2
  template:
    roles:
      - name: server
        entryTemplate:
          spec:
            shareProcessNamespace: true # so that SIGTERM also stops an engine that is loading
            containers:
              - name: engine
                image: ghcr.io/ggml-org/llama.cpp:server-b9265
                args: [--hf-repo, "Qwen/Qwen2.5-0.5B-Instruct-GGUF:Q4_K_M", --port, "8000"]
                terminationMessagePolicy: FallbackToLogsOnError
                resources:
                  requests:
                    cpu: "1"
                    memory: 1Gi
                readinessProbe:
                  httpGet: {path: /health, port: 8000}
---
apiVersion: v1
kind: Service
metadata:
  name: own
spec:
  selector:
    modelserving.volcano.sh/name: own
    modelserving.volcano.sh/entry: "true"
  ports:
    - {name: http, port: 8000}
