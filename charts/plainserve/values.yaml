# The image of the three services. Model pods also download their weights with it.
image:
  # Required: where you pushed the build of the Dockerfile, such as registry.example.com/plainserve.
  repository: ""
  # Empty means the chart's version.
  tag: ""
  # Such as sha256:4f2a…, to pin the image.
  digest: ""
  pullPolicy: IfNotPresent

# Secrets in the release's namespace with which the services pull it, such as [{name: registry}].
imagePullSecrets: []
# The name of the Secret, in each model's namespace, with which model pods pull it.
helperPullSecret: ""

# The namespaces whose models are run. Each gets its own three services, which may touch no other
# namespace. They must exist already. Empty means one set of services for the whole cluster.
namespaces: []

# The extractor alone, beside Kthena, KServe, LeaderWorkerSet or KubeRay. It installs no CRD.
extractorOnly: false

# Install and upgrade the two CRDs. They are never deleted, as that would delete every model.
crds: true

# The services and the engines listen on IPv6, for a cluster whose pods have that as first address.
ipv6: false

tls:
  # gRPC runs over TLS, with a certificate that the services make when they first start.
  # Turn it off only where a service mesh encrypts their traffic.
  enabled: true
  # A certificate of your own: a Secret in the release's namespace with tls.crt, tls.key and ca.crt.
  # The certificate must name each Service, as in plainserve-serving.plainserve-system.svc.
  secretName: ""

# Admit only the services themselves, and namespaces labelled plainserve.io/grpc=allowed or
# plainserve.io/metrics=allowed.
networkPolicies: true

monitoring:
  # These three need the Prometheus Operator's CRDs.
  podMonitor: false
  enginePodMonitor: false
  alerts: false
  # The labels by which your Prometheus selects those three, such as {release: prometheus}.
  labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # Lets a Prometheus without the Operator find the services' pods, such as
  # {name: prometheus, namespace: monitoring}.
  prometheusAccount: {}

# From here to `env`, each value applies to all three services.
replicas: 2
resources:
  # No CPU limit: a throttled leader could miss the renewal of its Lease.
  requests: {cpu: 100m, memory: 128Mi}
  limits: {memory: 1Gi}
nodeSelector: {kubernetes.io/os: linux}
tolerations: []
affinity: {}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {app.kubernetes.io/name: plainserve}
    matchLabelKeys: [app.kubernetes.io/component, pod-template-hash]
priorityClassName: ""
podLabels: {}
podAnnotations: {}
# Further variables, such as [{name: HTTPS_PROXY, value: "http://proxy:3128"}].
env: []

# A service's `resources` are merged over those above. Its `flags` are those of docs/operations.md
# without their dashes, such as {log-level: debug}.
extractor:
  resources: {}
  flags: {}
serving:
  resources: {}
  flags: {}
booster:
  resources: {}
  flags: {}
