# Downloads outlast the pods. docs/sources.md shows how to make the claim over a node's own disk.
apiVersion: kubefit.dev/v1alpha1
kind: ModelDeployment
metadata:
  name: qwen3-8b-cached
spec:
  model: hf://Qwen/Qwen3-8B-GGUF:Q4_K_M
  cache:
    claim: models
