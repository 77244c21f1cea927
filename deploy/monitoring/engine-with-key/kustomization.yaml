# A PodMonitor for one model whose metrics need a key, as llama.cpp's do once it has one.
# It is in the model's namespace and selects only that model, so no other pod is sent the key.
# Replace `default`, `tiny` and the Secret with your own.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: default
nameSuffix: -tiny
resources:
  - ../engines
patches:
  - target: {kind: PodMonitor}
    patch: |
      - {op: remove, path: /spec/namespaceSelector}
      - {op: add, path: /spec/selector/matchLabels/workload.serving.volcano.sh~1model-name, value: tiny}
      - {op: add, path: /spec/podMetricsEndpoints/0/authorization, value: {credentials: {name: api, key: KEY}}}
      # The general PodMonitor still tries these pods, and the two must not write the same `up`.
      - op: add
        path: /spec/podMetricsEndpoints/0/relabelings/-
        value: {action: replace, targetLabel: job, replacement: plainserve-engines-tiny}
