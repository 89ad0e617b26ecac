"""Turns ModelDeployments into planning Jobs, Deployments and Services."""
