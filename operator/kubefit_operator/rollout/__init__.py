"""Turns a plan into running pods, and deals with pods that no node has room for.

Begin at `template`, which chooses the pod template, and `apply`, which writes the children.
`upgrades` lets a few models at a time take a new release. `unschedulable` finds the remedy for a
pod that is stuck, and `cache_volume` gives a sleeping model its claim.
"""
