"""GPUs that NVIDIA's device plugin, or GKE's, advertises as a node's resources."""

import re

from kubefit_core.cluster.names import Object
from kubefit_operator.hardware import labels as gpu_labels
from kubefit_operator.hardware.nodes import allocatable, host_offer
from kubefit_operator.hardware.target import Target, UnusableError, pin

_RESOURCE = re.compile(r"nvidia\.com/(gpu|mig-.+?)(\.shared)?")
_SIGNS = ("nvidia.com/gpu.product", "nvidia.com/gpu.memory", "nvidia.com/gpu.present")


def resources(node: Object) -> list[str]:
    names = node["status"]["allocatable"]
    return sorted(name for name in names if _RESOURCE.fullmatch(name) and allocatable(node, name))


def expected(node: Object) -> bool:
    """Whether the node looks as if it should advertise GPUs."""
    labels = node["metadata"]["labels"]
    return gpu_labels.GPU in node["status"]["allocatable"] or any(key in labels for key in _SIGNS)


def site(node: Object, resource: str, *, multiple_slices: bool) -> Target:
    labels, host = node["metadata"]["labels"], host_offer(node)
    base = resource.removesuffix(".shared")
    devices = gpu_labels.describe(labels, base, host.host_bytes)
    units = int(allocatable(node, resource) or 0)
    described = (devices.physical_count or units) * devices.slices
    if units > described or (resource != base and devices.slices == 1):
        raise UnusableError(
            f"it has {units} of {resource}, which its labels do not account for. If the cards are "
            f"shared, say how with `kubectl label node {{node}} {base}.replicas=<per card> "
            f"{base}.sharing-strategy=time-slicing`; if they differ, declare the smallest in the "
            "Helm value gpuPools"
        )

    # Two slices are of one card only where there is just one. MPS limits a pod to one slice's
    # memory however many it has, and GKE's plugin refuses to give it more than one.
    requirements, max_slices = devices.requirements, 1
    one_card = labels.get(f"{base}.count") == "1"
    on_gke = "cloud.google.com/gke-gpu-sharing-strategy" in labels
    if devices.sharing == "timeSlicing" and multiple_slices and one_card and not on_gke:
        requirements, max_slices = requirements + pin(labels, [f"{base}.count"]), units

    # A process can use one MIG slice at most.
    together = 1 if devices.mig or devices.slices > 1 else units
    offer = host.model_copy(
        update={
            "gpus": (devices.gpu,) * together,
            "resource": resource,
            "sharing": devices.sharing,
            "slices": devices.slices,
            "max_slices": max_slices,
        }
    )
    return Target(offer=offer, requirements=requirements)
