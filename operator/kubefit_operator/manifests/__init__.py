"""Plans to Kubernetes objects. Pure functions."""
