"""Chooses the replica for a request, so that a conversation comes back to its cached prompt.

A hash of the conversation and each replica's name ranks the replicas (rendezvous hashing). So
gateways that have the same seed agree, and a replica that comes or goes moves only its own
conversations. Core's `http.body_summary` says what tells one conversation from another.

A replica is passed over only if the request would have to queue there, and that replica's load is
well above the mean. A request with no conversation, such as for embeddings, goes to the least
loaded.
"""

import hashlib
import random
from collections.abc import Sequence

from kubefit_gateway.discovery.model import Replica

# A replica's queue may grow this far above the mean before a cached prefix is not worth the wait.
_IMBALANCE = 1.25


def choose(
    replicas: Sequence[Replica], conversation: bytes | None, concurrency: int
) -> tuple[Replica, bool]:
    """Returns the replica, and whether a better one was passed over for its load."""
    loads = {replica: replica.load for replica in replicas}
    if conversation is None:
        return min(replicas, key=lambda replica: (loads[replica], random.random())), False
    ranked = sorted(
        replicas, key=lambda replica: hashlib.sha256(conversation + replica.name.encode()).digest()
    )
    limit = _IMBALANCE * sum(loads.values()) / len(loads)
    chosen = next(each for each in ranked if loads[each] < concurrency or loads[each] <= limit)
    return chosen, chosen is not ranked[0]
