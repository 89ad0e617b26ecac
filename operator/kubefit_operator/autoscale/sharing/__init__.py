"""Lets the models of one namespace that may sleep take turns on hardware that cannot hold them all.

A waking model that does not fit joins a queue, and others give way to it. They share whatever a
pod requests: cards, memory and cores. They share it in *places*: each node is a place, and so is
the namespace's ResourceQuota. A place's *shareable* resources are what it would have free if none
of these models had a pod there. Other pods, and other namespaces, never give way.

A *turn* is `patience.turnSeconds`: the time for which a busy model may serve while another waits.

Begin with `turns`, which serves the waiting models in order. `victims` chooses who gives way to
each, and `shareable` reads the places from the cluster.
"""
