# The engines' own metrics, without the Operator. Merge this into your Prometheus's configuration.
# ../engines/pod-monitor.yaml does the same, and gives the reason for each step.
scrape_configs:
  # The rules rely on the start of this name, and on the labels below.
  - job_name: plainserve-engines
    # The rules' rates need several scrapes in two minutes.
    scrape_interval: 30s
    metrics_path: /metrics
    kubernetes_sd_configs:
      - role: pod
        selectors:
          - {role: pod, label: modelserving.volcano.sh/entry=true}
    relabel_configs:
      # The Operator adds the first three steps by itself.
      - action: drop
        source_labels: [__meta_kubernetes_pod_phase]
        regex: Failed|Succeeded
      - action: replace
        source_labels: [__meta_kubernetes_namespace]
        target_label: namespace
      - action: replace
        source_labels: [__meta_kubernetes_pod_name]
        target_label: pod
      - action: keep
        source_labels: [__meta_kubernetes_pod_container_name, __meta_kubernetes_pod_container_port_number]
        regex: (engine|vllm);\d+
      - action: drop
        source_labels: [__meta_kubernetes_pod_label_plainserve_io_sleeps]
        regex: "true"
      - action: drop
        source_labels: [__meta_kubernetes_pod_labelpresent_plainserve_io_trial_of]
        regex: "true"
      - action: replace
        source_labels: [__meta_kubernetes_pod_label_workload_serving_volcano_sh_model_name]
        target_label: booster
      - action: replace
        source_labels: [__meta_kubernetes_pod_label_modelserving_volcano_sh_name]
        target_label: serving
      - action: replace
        source_labels: [__meta_kubernetes_pod_label_modelserving_volcano_sh_role]
        target_label: role
    metric_relabel_configs:
      - action: replace
        source_labels: [__name__, endpoint]
        regex: sglang:http_.*;(/v1)?(/chat|/audio)?/(completions|responses|messages|(health_|vertex_)?generate|embeddings|encode|classify|score|rerank|decisions|systemone|transcriptions|invocations|(de)?tokenize|models|health)|sglang:http_.*;/api/(chat|generate)
        target_label: __tmp_known_path
        replacement: "true"
      - action: drop
        source_labels: [__name__, __tmp_known_path]
        regex: sglang:http_.*;
      - action: labeldrop
        regex: __tmp_known_path
