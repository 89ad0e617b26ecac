# Stated sizes are promises: this is refused, never shrunk, if it does not fit. It needs a key:
#   kubectl create secret generic qwen3-keys --from-literal=team-a="$(openssl rand -hex 24)"
apiVersion: kubefit.dev/v1alpha1
kind: ModelDeployment
metadata:
  name: qwen3-32b
spec:
  model: hf://Qwen/Qwen3-32B-GGUF:Q4_K_M
  replicas: 2
  context: 32768
  concurrency: 16
  cacheTokens: 131072
  gpu:
    products: [A100, H100]
  aliases: ["qwen3:32b"]
  defaults:
    temperature: 0.6
    topP: 0.95
  apiKeySecret: qwen3-keys
  pod:
    labels:
      team: search
