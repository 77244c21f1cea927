# ../prometheus/engines.yaml does the same without the Operator. Change both together.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: plainserve-engines
spec:
  namespaceSelector: {any: true}
  # Of the pods that an engine spans, only the entry pod serves metrics.
  selector:
    matchLabels: {modelserving.volcano.sh/entry: "true"}
  podMetricsEndpoints:
    # The engine's port has no name, and each model chooses its number, so it is found by container.
    - path: /metrics
      relabelings:
        - action: keep
          sourceLabels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_number]
          regex: (engine|vllm);\d+
        # A scrape would wake an engine that sleeps while it is idle.
        - action: drop
          sourceLabels: [__meta_kubernetes_pod_label_plainserve_io_sleeps]
          regex: "true"
        # A trial's pod runs no engine.
        - action: drop
          sourceLabels: [__meta_kubernetes_pod_labelpresent_plainserve_io_trial_of]
          regex: "true"
        - action: replace
          targetLabel: job
          replacement: plainserve-engines
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_workload_serving_volcano_sh_model_name]
          targetLabel: booster
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_modelserving_volcano_sh_name]
          targetLabel: serving
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_modelserving_volcano_sh_role]
          targetLabel: role
      # SGLang makes new series for every path that a client sends, so only known paths are kept.
      metricRelabelings:
        - action: replace
          sourceLabels: [__name__, endpoint]
          regex: sglang:http_.*;(/v1)?(/chat|/audio)?/(completions|responses|messages|(health_|vertex_)?generate|embeddings|encode|classify|score|rerank|decisions|systemone|transcriptions|invocations|(de)?tokenize|models|health)|sglang:http_.*;/api/(chat|generate)
          targetLabel: __tmp_known_path
          replacement: "true"
        - action: drop
          sourceLabels: [__name__, __tmp_known_path]
          regex: sglang:http_.*;
        - action: labeldrop
          regex: __tmp_known_path
