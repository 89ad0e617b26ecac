"""The room that one namespace's sleepers have to share, beside everyone else's pods."""

from collections import Counter
from collections.abc import Mapping, Sequence

from kubefit_core.cluster import api
from kubefit_core.cluster.names import COMPONENT, MODEL, Object, annotation
from kubefit_operator.autoscale.model import ScaledModel
from kubefit_operator.autoscale.snapshot import QUOTA, Resources
from kubefit_operator.cluster.cache import ClusterCache, neighbours, owner_of
from kubefit_operator.cluster.pods import node_of
from kubefit_operator.hardware.nodes import amount
from kubefit_operator.hardware.offers import Inventory
from kubefit_operator.manifests.scheduling import SERVER
from kubefit_operator.rollout import unschedulable
from kubefit_operator.status import diagnosis

DEVICES = "devices"  # stands for a node's cards under DRA, which no pod requests by name

_UNLIMITED = 2**80
_ENDED = "Failed", "Succeeded"


def taken_by(pods: list[Object]) -> Resources:
    return unschedulable.requests(pods) + Counter(pods=1000 * len(pods))


def _thousandths(amounts: Mapping[str, str]) -> Resources:
    return Counter({name: round(1000 * amount(count)) for name, count in amounts.items()})


def quota_in(refusal: str | None) -> Resources:
    """The limits of a ResourceQuota that a refused pod would have passed."""
    limits = found[2] if (found := diagnosis.quota(refusal or "")) else {}
    return _thousandths({diagnosis.resource_of(name): count for name, count in limits.items()})


def _on_node(node: str, inventory: Inventory, others: list[Object]) -> Resources:
    here = [pod for pod in others if node_of(pod) == node]
    total = _thousandths(inventory.nodes[node]["status"]["allocatable"])
    total["pods"] = _UNLIMITED  # a node has a hundred or so
    # A stranger's claim may be for anything. If it is for a card, the scheduler will say so.
    claims = sum(bool(annotation(pod, MODEL) and pod["spec"].get("resourceClaims")) for pod in here)
    total[DEVICES] = len(inventory.devices.get(node, ())) - claims
    return total - taken_by(here)


def _under_quota(sleepers: list[ScaledModel], others: list[Object]) -> Resources:
    limits = Counter({name: _UNLIMITED for model in sleepers for name in model.seen.needs})
    for name, limit in (each for m in sleepers if m.wait for each in m.wait.limits.items()):
        limits[name] = min(limits[name], limit)
    return limits - taken_by([pod for pod in others if pod["status"]["phase"] not in _ENDED])


async def read(
    cluster: api.Api,
    visible: Sequence[str],
    view: ClusterCache,
    namespace: str,
    sleepers: Mapping[str, ScaledModel],
    places: set[str],
) -> dict[str, Resources]:
    """What each place would have free without the pods of those models."""

    def others(pods: list[Object]) -> list[Object]:
        return [
            pod
            for pod in pods
            if pod["metadata"].get("labels", {}).get(COMPONENT) != SERVER
            or owner_of(pod)[0] != namespace
            or owner_of(pod)[1] not in sleepers
        ]

    pods, inventory = others(await neighbours(cluster, visible, places - {QUOTA})), view.inventory
    room = {node: _on_node(node, inventory, pods) for node in places & inventory.nodes.keys()}
    if QUOTA in places:
        pods = others(await cluster.list(api.PODS, namespace))
        room[QUOTA] = _under_quota(list(sleepers.values()), pods)
    return room
