# Needs no GPU.
apiVersion: kubefit.dev/v1alpha1
kind: ModelDeployment
metadata:
  name: smollm2
spec:
  model: hf://bartowski/SmolLM2-135M-Instruct-GGUF:Q4_K_M
  placement: cpu
