# The smallest GPU that fits, with as much context as it has room for.
apiVersion: kubefit.dev/v1alpha1
kind: ModelDeployment
metadata:
  name: qwen3-8b
spec:
  model: hf://Qwen/Qwen3-8B-GGUF:Q4_K_M
