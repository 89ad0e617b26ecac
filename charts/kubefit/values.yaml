# The CPU image runs the operator, planning Jobs and models placed on the CPU.
image:
  repository: kubefit
  tag: ""  # the chart's appVersion
  pullPolicy: IfNotPresent  # for both images

# The CUDA image runs models placed on GPUs.
cudaImage:
  repository: kubefit-cuda
  tag: ""

# The processors that the CPU image was built for, as in the node label kubernetes.io/arch.
architecture: amd64

# Older cards are left out. Raise it if you built the CUDA image for fewer CUDA_ARCHITECTURES.
minComputeCapability: 6.0

# Such as [{name: registry}]. Each Secret must also be in every namespace that has models.
imagePullSecrets: []

crd:
  install: true

# The RuntimeClass of GPU pods. `auto` is `nvidia` if that class exists; "" is none.
runtimeClassName: auto

# GPUs that the nodes do not describe, or pools now at zero nodes, in order of preference:
# - {product: L4, count: 1, hostMemory: 28Gi, disk: 180Gi, nodeSelector: {pool: l4}, tolerations: []}
gpuPools: []

# Whether a pod may ask for several slices of a node's one time-sliced card. Set it to false if
# the device plugin has failRequestsGreaterThanOne.
multipleSlices: true

# How long a pod may stay unschedulable before an old pod makes room or other cards are tried.
patience:
  unschedulableSeconds: 60
  poolSeconds: 600  # for a pod that one of gpuPools could take

# How pods reach models; see docs/sources.md. Changing these restarts the models' pods.
sources:
  hubEndpoint: ""  # a mirror of the Hugging Face hub
  s3Endpoint: ""
  # For oci:// and ollama://, such as {registry.ollama.ai: https://harbor.example.com/ollama}.
  registryMirrors: {}
  proxy: ""  # such as http://proxy.example.com:3128
  noProxy: ""  # hosts and domains, separated by commas
  caBundle: ""  # PEM certificates to trust beside the usual ones
  cacheGroup: 65532  # the fsGroup of pods with cache.claim; 0 leaves it to the cluster (OpenShift)

# See docs/monitoring.md.
monitoring:
  # PodMonitors and a PrometheusRule. They need the Prometheus operator's CRDs.
  enabled: false
  # For those objects. kube-prometheus-stack wants {release: <its release's name>}.
  labels: {}
  # prometheus.io/* annotations on every pod. Changing this restarts the models' pods.
  scrapeAnnotations: true
  # Where your team reads docs/runbook.md. Each alert links to its section there.
  runbookUrl: docs/runbook.md
  # ConfigMaps for Grafana's sidecar. `auto` follows monitoring.enabled.
  dashboards:
    enabled: auto
    labels: {grafana_dashboard: "1"}
    annotations: {}

operator:
  resources:
    requests: {cpu: 50m, memory: 192Mi}
    limits: {memory: 512Mi}
  nodeSelector:
    kubernetes.io/os: linux
  # So that it also runs where every node is a GPU node.
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    - {key: sku, operator: Equal, value: gpu, effect: NoSchedule}
  priorityClassName: ""
