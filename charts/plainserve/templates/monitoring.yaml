{{- $monitoring := .Values.monitoring }}
{{- $home := .Release.Namespace }}
{{- $labels := merge (dict "app.kubernetes.io/name" "plainserve") ($monitoring.labels | default dict) }}
{{- $placed := dict "metadata" (dict "namespace" $home "labels" $labels) }}

{{- if $monitoring.podMonitor }}
---
{{ merge (.Files.Get "generated/pod-monitor.yaml" | fromYaml) $placed | toYaml }}
{{- end }}

{{- if $monitoring.enginePodMonitor }}
{{- $monitor := merge (.Files.Get "generated/engine-pod-monitor.yaml" | fromYaml) $placed }}
{{- with .Values.namespaces }}
{{- $_ := set $monitor.spec "namespaceSelector" (dict "matchNames" .) }}
{{- end }}
---
{{ toYaml $monitor }}
{{- end }}

{{- if $monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: plainserve
  namespace: {{ quote $home }}
  labels: {{- toYaml $labels | nindent 4 }}
spec: {{- .Files.Get "generated/alerts.yaml" | nindent 2 }}
{{- end }}

{{- if $monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: plainserve-dashboard
  namespace: {{ quote $home }}
  labels: {grafana_dashboard: "1"}
data:
  plainserve.json: {{ .Files.Get "generated/dashboard.json" | toJson }}
{{- end }}

{{- with $monitoring.prometheusAccount }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: plainserve-discovery
  namespace: {{ quote $home }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: plainserve-discovery
  namespace: {{ quote $home }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: plainserve-discovery}
subjects:
  - {kind: ServiceAccount, name: {{ quote .name }}, namespace: {{ quote .namespace }}}
{{- end }}

{{- if $monitoring.engineDiscovery }}
{{- $account := $monitoring.prometheusAccount }}
{{- if not $account }}{{ fail "monitoring.engineDiscovery needs monitoring.prometheusAccount" }}{{ end }}
{{- range .Values.namespaces | default (list "") }}
{{- $kind := empty . | ternary "ClusterRole" "Role" }}
{{- $metadata := dict "name" "plainserve-engine-discovery" }}
{{- with . }}{{ $_ := set $metadata "namespace" . }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{ toJson $metadata }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{ toJson $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: plainserve-engine-discovery}
subjects:
  - {kind: ServiceAccount, name: {{ quote $account.name }}, namespace: {{ quote $account.namespace }}}
{{- end }}
{{- end }}
