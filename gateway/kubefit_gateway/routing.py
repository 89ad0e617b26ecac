"""Which replica gets a request. Gateways that have the same seed rank them alike."""

import hashlib
import random
from collections.abc import Sequence

from kubefit_gateway.replica import Replica

# How far above the mean a replica's queue may grow before a cached prefix is not worth the wait.
_IMBALANCE = 1.25


def choose(
    replicas: Sequence[Replica], conversation: bytes | None, concurrency: int
) -> tuple[Replica, bool]:
    """The replica, and whether a better one was passed over for its load.

    By rendezvous hashing, a replica that comes or goes moves only its own conversations.
    """
    if len(replicas) == 1:
        return replicas[0], False
    loads = {replica: replica.load for replica in replicas}
    if conversation is None:
        return min(replicas, key=lambda replica: (loads[replica], random.random())), False
    ranked = sorted(
        replicas, key=lambda replica: hashlib.sha256(conversation + replica.name.encode()).digest()
    )
    limit = _IMBALANCE * sum(loads.values()) / len(loads)
    chosen = next(each for each in ranked if loads[each] < concurrency or loads[each] <= limit)
    return chosen, chosen is not ranked[0]
