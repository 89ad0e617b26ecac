# A cloud cluster with CPU nodes, and two GPU pools that its autoscaler keeps at zero nodes until
# a model of models.yaml needs one. Their nodes have the label `pool`, and the H100s also the
# taint `reserved`.
#
# 1. kubectl create namespace kubefit-system
#    KEY=$(openssl rand -hex 24)
#    kubectl create secret generic gateway-keys --namespace kubefit-system \
#      --from-literal=admin="$KEY *"
# 2. Install as in docs/install.md, adding --values examples/cloud/values.yaml
# 3. kubectl apply -f examples/cloud/models.yaml

# hostMemory and disk are what a pod can request on a node, not the machine's nominal sizes.
gpuPools:
  - product: L4
    hostMemory: 28Gi
    disk: 180Gi
    nodeSelector: {pool: l4}
  - product: H100
    count: 2
    hostMemory: 400Gi
    disk: 800Gi
    nodeSelector: {pool: h100}
    tolerations:
      - {key: reserved, operator: Exists, effect: NoSchedule}

gateway:
  keysSecret: gateway-keys

networkPolicy:
  # Prometheus's namespace. Only it, the gateway and the operator may reach a model's pod.
  monitoring:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: observability}
