# The file says that this model embeds, so it serves /v1/embeddings.
apiVersion: kubefit.dev/v1alpha1
kind: ModelDeployment
metadata:
  name: nomic-embed
spec:
  model: hf://nomic-ai/nomic-embed-text-v1.5-GGUF:Q8_0
