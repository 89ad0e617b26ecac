"""Implements `spec.autoscale`: replicas follow the load, idle models sleep, and models share cards.

Begin with `scaler`. In each pass of reconcile it takes a `snapshot` of the model's pods, applies
the policy, and returns a decision for reconcile to write. Nothing here writes to the cluster.

The policy is `replicas`, which looks at one model, and `sharing`, which looks at all the models of
a namespace that may sleep. Both work on the plain data in `model` and are told the time, so tests
run them on a simulated cluster.

Load and time change without any event in Kubernetes. So `loop` also applies the policy between
passes, reads the pods' load through `poller`, and asks for a pass when a decision has changed.
"""
