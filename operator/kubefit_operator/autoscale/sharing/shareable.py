"""Reads what each place has to share: what it would have free without the sharing models' pods.

The operator watches only its own pods. So everyone else's are listed here, but only for the places
that a model is waiting for.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence

from kubefit_core.cluster import api
from kubefit_core.cluster.names import COMPONENT, MODEL, SERVER
from kubefit_core.cluster.pod import Pod
from kubefit_operator.autoscale.model import ScaledModel
from kubefit_operator.autoscale.snapshot import DEVICES, QUOTA, Resources
from kubefit_operator.cluster.cache import ClusterCache, neighbours
from kubefit_operator.cluster.pods import total_requests

_UNLIMITED = 2**80


async def read(
    cluster: api.Api,
    visible_namespaces: Sequence[str],
    cache: ClusterCache,
    namespace: str,
    models: Mapping[str, ScaledModel],
    places: set[str],
) -> dict[str, Resources]:
    """Return what each of the places has to share among those models of the namespace."""

    def is_theirs(pod: Pod) -> bool:
        is_server = pod.labels.get(COMPONENT) == SERVER
        return is_server and pod.namespace == namespace and pod.annotations.get(MODEL) in models

    pods = await neighbours(cluster, visible_namespaces, places - {QUOTA})
    shareable = {
        node: _on_node(node, cache, [p for p in pods if p.node == node and not is_theirs(p)])
        for node in places & cache.inventory.nodes.keys()
    }
    if QUOTA in places:
        listed = map(Pod.of, await cluster.list(api.PODS, namespace))
        others = [pod for pod in listed if not pod.has_ended and not is_theirs(pod)]
        shareable[QUOTA] = _quota_limits(models.values()) - _taken_by(others)
    return shareable


def _taken_by(pods: list[Pod]) -> Resources:
    containers = [container for pod in pods for container in pod.requests]
    return total_requests([*containers, {"pods": str(len(pods))}])


def _on_node(node: str, cache: ClusterCache, others: list[Pod]) -> Resources:
    total = total_requests([cache.inventory.nodes[node]["status"]["allocatable"]])
    total["pods"] = _UNLIMITED  # a node takes a hundred or so, far more than models could fill
    # Only models' claims count. A stranger's may be for anything, and if it is for a card, the
    # scheduler will say so.
    claimed = sum(pod.has_device_claims for pod in others if pod.annotations.get(MODEL))
    total[DEVICES] = len(cache.inventory.devices.get(node, ())) - claimed
    return total - _taken_by(others)


def _quota_limits(models: Collection[ScaledModel]) -> Resources:
    """A limit is known only from a pod that it rejected, so the others count as unlimited."""
    limits = Counter({name: _UNLIMITED for model in models for name in model.snapshot.requests})
    for known in (model.wait.quota_limits for model in models if model.wait):
        for name, limit in known.items():
            limits[name] = min(limits[name], limit)
    return limits
