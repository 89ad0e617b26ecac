"""What the gateway knows of the cluster. Begin with `directory`, which finds a model by its name.

Each `model` has its replicas, and core's `cluster.watch` keeps all of it up to date.
"""
