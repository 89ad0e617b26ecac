"""Observes the cluster, and reads and writes the objects that a ModelDeployment owns."""
