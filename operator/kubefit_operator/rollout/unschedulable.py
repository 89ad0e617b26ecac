"""What to do about a pod that no node has room for.

A rollout starts its new pod beside the old ones. If that pod stays unschedulable while an old one
holds hardware that it could use, old pods go first, one at a time. If no pod of the plan has a
node at all, the model moves to other cards. A replica too many is left waiting.
"""

import re
from collections import Counter
from collections.abc import Set
from datetime import datetime
from enum import Enum

from kubefit_core.cluster.names import Object
from kubefit_operator.cluster.pods import (
    Pods,
    awaits_volume,
    is_kept_away_by_affinity,
    is_ready,
    is_running,
    is_unschedulable,
    node_of,
    refused_its_slices,
    scheduler_says,
    shortage,
    trouble,
    unready_seconds,
)
from kubefit_operator.hardware.nodes import allocatable, amount, obstacle
from kubefit_operator.hardware.offers import Inventory
from kubefit_operator.manifests.scheduling import SERVER
from kubefit_operator.manifests.source import CLAIM_LABEL
from kubefit_operator.records.stored import Stored
from kubefit_operator.settings import Patience
from kubefit_operator.state import Situation
from kubefit_operator.status.diagnosis import resource_of

_KEPT_AWAY = re.compile("[Vv]olume('s)? node affinity|volume zone|pod affinity rules")
_LONGEST_START = 3600  # seconds; a large model downloads for that long


class Remedy(Enum):
    MAKE_ROOM = "an old pod goes first"
    MOVE = "other cards are tried"


def room_made(deployment: Object) -> int:
    """How many old pods have been allowed to go first."""
    rolling = deployment.get("spec", {}).get("strategy", {}).get("rollingUpdate", {})
    return count if isinstance(count := rolling.get("maxUnavailable"), int) else 0


def is_under_way(pods: Pods, replicas: int) -> bool:
    """Until the old pods have gone and a new one serves. A replica too many holds up nobody."""
    return bool(pods.outdated) or (replicas > 0 and not pods.ready)


def is_stuck(pods: Pods, *, over_quota: bool = False) -> bool:
    """Not while a new pod loads: no second old one may go before the first is replaced."""
    if pods.draining or any(node_of(pod) and not is_ready(pod) for pod in pods.current):
        return False
    return over_quota or any(is_unschedulable(p) and not awaits_volume(p) for p in pods.current)


def usable_nodes(names: Set[str], stored: Stored, inventory: Inventory) -> set[str]:
    """Those of them that a pod of the plan could use."""
    sites, avoided = stored.plan_sites, stored.recovery.avoided if stored.recovery else ()
    return {
        name
        for name in inventory.nodes.keys() & names
        for site in sites
        if name not in avoided
        and site.includes(inventory.labels(name))
        and not obstacle(inventory.nodes[name], stored.spec, site.tolerations)
    }


def requests(pods: list[Object]) -> Counter[str]:
    total: Counter[str] = Counter()
    for container in (each for pod in pods for each in pod["spec"]["containers"]):
        for resource, quantity in container.get("resources", {}).get("requests", {}).items():
            total[resource] += round(1000 * amount(quantity))
    return total


def _has_room(node: Object, pod: Object, neighbours: list[Object]) -> bool:
    taken = requests([other for other in neighbours if node_of(other) == node["metadata"]["name"]])
    return all(
        taken[resource] + count <= round(1000 * (allocatable(node, resource) or 0))
        for resource, count in requests([pod]).items()
    )


def _would_fit(pods: Pods, node: Object, neighbours: list[Object]) -> bool:
    """Whether a waiting pod would fit the node once the old ones had left it."""
    waiting = next(filter(is_unschedulable, pods.current))
    # The scheduler gets to volumes and affinity only on a node that has room.
    if _KEPT_AWAY.search(scheduler_says(waiting)) and _has_room(node, waiting, neighbours):
        return False
    leaving = {pod["metadata"]["uid"] for pod in pods.outdated}
    return _has_room(node, waiting, [p for p in neighbours if p["metadata"]["uid"] not in leaving])


def _tied_to_old_node(pods: Pods, neighbours: list[Object]) -> bool:
    """Whether only our old pods' ReadWriteOnce claim keeps a waiting pod from another node."""
    waiting = next(filter(is_unschedulable, pods.current))
    claims = {key for key in waiting["metadata"]["labels"] if key.startswith(CLAIM_LABEL)}
    holders = {
        pod["metadata"]["uid"]
        for pod in neighbours
        if pod["metadata"].get("namespace") == waiting["metadata"].get("namespace")
        and claims & pod["metadata"].get("labels", {}).keys()
    }
    ours = {pod["metadata"]["uid"] for pod in pods.outdated}
    return is_kept_away_by_affinity(waiting) and bool(holders) and holders <= ours


def remedy(pods: Pods, held: list[Object], neighbours: list[Object]) -> Remedy | None:
    """For a stuck pod. No old pod is stopped in vain, so `neighbours` has all on their nodes."""
    if any(_would_fit(pods, node, neighbours) for node in held) or _tied_to_old_node(
        pods, neighbours
    ):
        return Remedy.MAKE_ROOM
    return None if any(map(node_of, pods.current)) else Remedy.MOVE


def quota_remedy(
    now: Situation, needed: dict[str, str], used: dict[str, str], allowed: dict[str, str]
) -> Remedy | None:
    """For a pod that a quota keeps from being made, if the old pods are what it lacks."""
    old = now.pods.outdated
    each = requests(old[:1]) + Counter(pods=1000)
    gone = now.replicas - len(now.pods.alive)
    held = {name: each[resource_of(name)] / 1000 for name in needed}
    helps = all(
        amount(used[name]) - len(old) * held[name] + amount(count) <= amount(allowed[name])
        for name, count in needed.items()
    )
    # A ReplicaSet is slow to try again, so the refusal may be older than the room made.
    is_made = all(amount(count) <= gone * held[name] for name, count in needed.items())
    return Remedy.MAKE_ROOM if old and helps and not is_made else None


def patience_seconds(stored: Stored, patience: Patience, *, over_quota: bool = False) -> int:
    """Doubled each time that every shape has been tried, since a full cluster may stay full."""
    pooled = not over_quota and any(site.pool is not None for site in stored.plan_sites)
    laps = min(stored.moves // len(stored.plans), 4)
    return (patience.pool_seconds if pooled else patience.unschedulable_seconds) << laps


def max_unavailable(pods: Pods, room: int) -> int | str:
    if not pods.outdated:
        return 0
    # An old pod that is merely unready may serve again, and once gone it would not come back.
    holds_up = any(map(is_unschedulable, pods.current)) or all(map(is_unschedulable, pods.outdated))
    hopeful = (pod for pod in pods.alive if is_running(pod) and not _card_is_too_full(pod))
    if holds_up and not pods.ready and not any(hopeful):
        return "100%"  # there is nothing to lose, and a broken pod may hold the only card
    return room


def _card_is_too_full(pod: Object) -> bool:
    short = shortage(pod, SERVER)
    return short is not None and short[0].memory == "gpu"


def lost(now: Situation, patience: float, time: datetime) -> int:
    """Replicas that a drain should not wait for: refused, long in trouble, or never ready."""
    pods = now.pods
    unready = (pod for pod in pods.alive if not is_ready(pod))
    stuck = sum(
        unready_seconds(pod, time) >= (patience if trouble(pod, SERVER) else _LONGEST_START)
        for pod in unready
    )
    refused = max(0, now.replicas - len(pods.alive)) if now.refusal else 0
    return min(stuck + refused, max(0, now.replicas - len(pods.ready)))


def replicas(wanted: int, pods: Pods) -> int:
    """A ReplicaSet replaces a pod that the kubelet refuses at once, and for ever."""
    return 0 if not pods.ready and any(map(refused_its_slices, pods.failed)) else wanted
