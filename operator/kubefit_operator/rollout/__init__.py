"""Applies a plan as a Deployment, and deals with pods that cannot be scheduled."""
