# A mixture of experts on one card: the experts that do not fit stay in host memory.
apiVersion: kubefit.dev/v1alpha1
kind: ModelDeployment
metadata:
  name: qwen3-30b-a3b
spec:
  model: hf://Qwen/Qwen3-30B-A3B-GGUF:Q4_K_M
  placement: hybrid
  gpu:
    maxCount: 1
