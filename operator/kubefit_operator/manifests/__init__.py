"""Builds the Kubernetes objects of a model. These are pure functions, and nothing is written here.

Begin with `server`, which makes the Deployment and the Service from a stored plan, or with `job`,
which makes the planning Job. Both start from the pod in `template`. `scheduling` adds the hardware,
and `source` adds what a pod needs to reach the model's files.

A pod template is known by its hash. So any change to what these functions return, even to the order
of its variables, replaces the pods of every running model at the next upgrade.
"""
