"""Checks kubefit on real GPUs. docs/accuracy.md says how to run it."""
