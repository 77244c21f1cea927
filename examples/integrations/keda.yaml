# KEDA adds a group to the ModelBooster of ../cpu-only.yaml for every five requests that wait.
# It needs a Prometheus that scrapes the engines; see docs/operate/monitoring.md.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: tiny
spec:
  scaleTargetRef:
    apiVersion: workload.serving.volcano.sh/v1alpha1
    kind: ModelBooster
    name: tiny
  minReplicaCount: 1 # with no engine, nothing would count the waiting requests
  maxReplicaCount: 4
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # A group takes minutes to load, and the queue stays long meanwhile.
        scaleUp:
          policies: [{type: Pods, value: 1, periodSeconds: 120}]
        # An empty queue does not show that fewer groups would do, so give them up slowly.
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        # vLLM calls this vllm:num_requests_waiting, and SGLang sglang:num_queue_reqs.
        query: sum(llamacpp:requests_deferred{namespace="default", booster="tiny"})
        threshold: "5"
