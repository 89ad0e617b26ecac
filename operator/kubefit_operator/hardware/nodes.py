"""Tells whether a node would take a model's pod, and how large a one."""

from collections.abc import Sequence

from kubernetes.utils.quantity import parse_quantity

from kubefit_core.cluster.names import Labels, Object
from kubefit_core.offer import Offer
from kubefit_core.spec import ModelSpec
from kubefit_core.units import GIB, MIB

# These are the taints that keep other pods off GPU nodes: NVIDIA's usual one, and that of AKS.
_GPU_TOLERATIONS: tuple[Object, ...] = (
    {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"},
    {"key": "sku", "operator": "Equal", "value": "gpu", "effect": "NoSchedule"},
)

# Allocatable memory is not all free: DaemonSets request some of it on every node.
_DAEMON_BYTES = 512 * MIB


def essentials(node: Object) -> Object:
    """Keep only the parts of a node that offers depend on. A heartbeat changes none of them."""
    metadata, spec = node["metadata"], node.get("spec", {})
    return {
        "metadata": {"name": metadata["name"], "labels": metadata.get("labels", {})},
        "spec": {"taints": spec.get("taints", []), "unschedulable": spec.get("unschedulable")},
        "status": {"allocatable": node.get("status", {}).get("allocatable", {})},
    }


def amount(quantity: str) -> float:
    """Parse a Kubernetes quantity, such as `500m` or `2Gi`."""
    return float(parse_quantity(quantity))  # type: ignore[no-untyped-call]


def allocatable(node: Object, resource: str) -> float | None:
    quantity = node["status"]["allocatable"].get(resource)
    return None if quantity is None else amount(quantity)


def gpu_units(node: Object, resource: str) -> int:
    return int(allocatable(node, resource) or 0)


def host_offer(node: Object) -> Offer:
    """Return a node's offer without its GPUs.

    Sizes are rounded down, because machines of one type differ by a few KiB.
    """
    memory, disk = allocatable(node, "memory"), allocatable(node, "ephemeral-storage")
    step = 64 * MIB
    return Offer(
        id="",
        host_bytes=None if memory is None else max(0, int(memory - _DAEMON_BYTES) // step * step),
        disk_bytes=None if disk is None else int(disk) // GIB * GIB,
        cores=allocatable(node, "cpu"),
    )


def node_selector(spec: ModelSpec) -> Labels:
    return (spec.pod and spec.pod.node_selector) or {}


def tolerations(spec: ModelSpec, *, gpu_taints: bool) -> list[Object]:
    """Return the spec's tolerations, and with `gpu_taints` also those that GPU nodes need."""
    stated = (spec.pod and spec.pod.tolerations) or []
    return [*(_GPU_TOLERATIONS if gpu_taints else ()), *stated]


def selects(selector: Labels, labels: Labels) -> bool:
    return selector.items() <= labels.items()


def _tolerates(toleration: Object, taint: Object) -> bool:
    """This is the scheduler's rule, in which an empty key or effect matches any."""
    return (
        toleration.get("effect") in (None, "", taint["effect"])
        and toleration.get("key") in (None, "", taint["key"])
        and (
            toleration.get("operator") == "Exists"
            or toleration.get("value", "") == taint.get("value", "")
        )
    )


def obstacle(node: Object, spec: ModelSpec, also_tolerated: Sequence[Object] = ()) -> str | None:
    """Say why the scheduler would pass this node over, whatever the pod's size."""
    if not selects(node_selector(spec), node["metadata"]["labels"]):
        return "not selected by pod.nodeSelector"
    if node["spec"]["unschedulable"]:
        return "cordoned"
    tolerated = [*tolerations(spec, gpu_taints=spec.placement != "cpu"), *also_tolerated]
    for taint in node["spec"]["taints"]:
        if taint["effect"] == "PreferNoSchedule" or any(_tolerates(t, taint) for t in tolerated):
            continue
        if taint["key"] in ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"):
            return "not ready"
        return f"pod.tolerations does not cover the taint {taint['key']}"
    return None
