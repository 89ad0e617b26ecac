"""Nodes to offers. Pure functions over what the API server and the Helm values say."""
