"""What the gateway knows of the cluster. Begin with `directory`, which finds a model by its name.

Each `model` has its `replica`s, and `watching` keeps all of it up to date.
"""
