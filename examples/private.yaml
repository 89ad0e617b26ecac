# A gated or private model. First:
#   kubectl create secret generic hub --from-literal=HF_TOKEN=...
apiVersion: kubefit.dev/v1alpha1
kind: ModelDeployment
metadata:
  name: gemma-3-12b
spec:
  model: hf://google/gemma-3-12b-it-qat-q4_0-gguf:Q4_0
  modelSecret: hub
