"""`spec.autoscale`: replicas follow the load, idle models sleep, and models take turns on a card.

The policy (`demand`; `turns`, with `rounds` and `yielding`) is pure, over the plain data of `seen`
and `model`. `facts` and `room` read that data from Kubernetes, and `scaler` and `loop` run the
policy. Only `reconcile` writes a Deployment.
"""
