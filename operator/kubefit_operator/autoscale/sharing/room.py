"""The room that one namespace's sleepers have to share, beside everyone else's pods."""

from collections import Counter
from collections.abc import Mapping, Sequence

from kubefit_core.cluster import api
from kubefit_core.cluster.names import COMPONENT, MODEL
from kubefit_core.cluster.pod import Pod
from kubefit_operator.autoscale.model import ScaledModel
from kubefit_operator.autoscale.snapshot import QUOTA, Resources
from kubefit_operator.cluster.cache import ClusterCache, neighbours
from kubefit_operator.cluster.messages import ExceededQuota, resource_of
from kubefit_operator.cluster.pods import total_requests
from kubefit_operator.hardware.nodes import amount
from kubefit_operator.hardware.offers import Inventory
from kubefit_operator.manifests.scheduling import SERVER

DEVICES = "devices"  # stands for a node's cards under DRA, which no pod requests by name

_UNLIMITED = 2**80


def taken_by(pods: list[Pod]) -> Resources:
    return total_requests(each for pod in pods for each in pod.requests) + Counter(
        pods=1000 * len(pods)
    )


def _thousandths(amounts: Mapping[str, str]) -> Resources:
    return Counter({name: round(1000 * amount(count)) for name, count in amounts.items()})


def quota_in(quota: ExceededQuota | None) -> Resources:
    """The limits of a ResourceQuota that a refused pod would have passed."""
    limits = quota.allowed if quota else {}
    return _thousandths({resource_of(name): count for name, count in limits.items()})


def _on_node(node: str, inventory: Inventory, others: list[Pod]) -> Resources:
    here = [pod for pod in others if pod.node == node]
    total = _thousandths(inventory.nodes[node]["status"]["allocatable"])
    total["pods"] = _UNLIMITED  # a node has a hundred or so
    # A stranger's claim may be for anything. If it is for a card, the scheduler will say so.
    claims = sum(bool(pod.annotations.get(MODEL) and pod.has_device_claims) for pod in here)
    total[DEVICES] = len(inventory.devices.get(node, ())) - claims
    return total - taken_by(here)


def _under_quota(sleepers: list[ScaledModel], others: list[Pod]) -> Resources:
    limits = Counter({name: _UNLIMITED for model in sleepers for name in model.seen.needs})
    for name, limit in (each for m in sleepers if m.wait for each in m.wait.limits.items()):
        limits[name] = min(limits[name], limit)
    return limits - taken_by([pod for pod in others if not pod.has_ended])


async def read(
    cluster: api.Api,
    visible: Sequence[str],
    view: ClusterCache,
    namespace: str,
    sleepers: Mapping[str, ScaledModel],
    places: set[str],
) -> dict[str, Resources]:
    """What each place would have free without the pods of those models."""

    def others(pods: list[Pod]) -> list[Pod]:
        return [
            pod
            for pod in pods
            if pod.labels.get(COMPONENT) != SERVER
            or pod.namespace != namespace
            or pod.annotations.get(MODEL) not in sleepers
        ]

    pods, inventory = others(await neighbours(cluster, visible, places - {QUOTA})), view.inventory
    room = {node: _on_node(node, inventory, pods) for node in places & inventory.nodes.keys()}
    if QUOTA in places:
        pods = others([Pod.of(pod) for pod in await cluster.list(api.PODS, namespace)])
        room[QUOTA] = _under_quota(list(sleepers.values()), pods)
    return room
