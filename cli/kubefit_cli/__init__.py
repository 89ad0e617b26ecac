"""The `kubefit` command."""
