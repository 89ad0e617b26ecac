"""Measures kubefit against other GGUF servers. See docs/performance.md."""
