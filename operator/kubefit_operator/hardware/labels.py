"""What a node's labels say of the devices behind one of its resources."""

import re
from typing import NamedTuple

from kubefit_core import cards
from kubefit_core.offer import Gpu, Sharing
from kubefit_core.units import GIB, MIB
from kubefit_operator.hardware.target import Labels, Requirement, UnusableError, pin

GPU = "nvidia.com/gpu"

_JETSON = re.compile("tegra|xavier|orin|thor", re.IGNORECASE)
_GKE = "cloud.google.com/gke-"
_GKE_NAME, _GKE_PARTITION = f"{_GKE}accelerator", f"{_GKE}gpu-partition-size"
_GKE_SHARING, _GKE_CLIENTS = f"{_GKE}gpu-sharing-strategy", f"{_GKE}max-shared-clients-per-gpu"
_AZURE = "karpenter.azure.com/sku-gpu-"
_CLOUD_PREFIXES = ("karpenter.k8s.aws/instance-gpu-", "eks.amazonaws.com/instance-gpu-", _AZURE)

# Feature discovery may reach a cloud's node after the pod has; only these would be news.
_NEITHER_SHARED_NOR_MIG = (
    Requirement(key=f"{GPU}.sharing-strategy", operator="NotIn", values=("mps", "time-slicing")),
    Requirement(key=f"{GPU}.slices.gi", operator="DoesNotExist"),
)


class Devices(NamedTuple):
    gpu: Gpu
    requirements: tuple[Requirement, ...]
    physical_count: int | None = None
    sharing: Sharing = "whole"
    slices: int = 1
    mig: bool = False


def number(labels: Labels, key: str) -> int | None:
    value = labels.get(key, "")
    return int(value) or None if value.isdecimal() else None


def unknown_memory(resource: str = GPU) -> UnusableError:
    return UnusableError(
        "the GPU memory is unknown. Install GPU feature discovery, or give the MiB of one card "
        f"with `kubectl label --overwrite node {{node}} {resource}.memory=<MiB>`, and its name "
        f"as {resource}.product, without which it is planned as a Turing or newer"
    )


def card(name: str, size: int | None, level: str | None, host_bytes: int | None) -> Gpu | None:
    """A card by its name and memory. The name settles the memory only where that is the host's."""
    known = cards.find(name)
    unified = known.unified if known else bool(_JETSON.search(name))
    if unified and host_bytes:
        size = min(size or host_bytes, host_bytes)
    if not size:
        return None
    level = level or (known.compute_capability if known else None)
    product = cards.short_name(name)
    return Gpu(product=product, total_bytes=size, compute_capability=level, unified=unified)


def _sharing(labels: Labels, resource: str) -> tuple[Sharing, int]:
    if labels.get(_GKE_SHARING) == "mps":
        raise UnusableError("MPS on GKE needs hostIPC, which kubefit's pods do not have")
    slices = max(number(labels, key) or 1 for key in (f"{resource}.replicas", _GKE_CLIENTS))
    if slices == 1:
        return "whole", 1
    return "mps" if labels.get(f"{resource}.sharing-strategy") == "mps" else "timeSlicing", slices


def _discovered(labels: Labels, resource: str, host_bytes: int | None) -> Devices | None:
    """From GPU feature discovery's labels, or the same ones set by hand."""
    name = labels.get(f"{resource}.product") or resource.removeprefix("nvidia.com/").upper()
    if name.endswith("-MIG-INVALID"):
        raise UnusableError("the MIG layout is invalid for the strategy `single`")
    major, minor = labels.get(f"{GPU}.compute.major"), labels.get(f"{GPU}.compute.minor")
    level = f"{major}.{minor}" if f"{major}{minor}".isdecimal() else None
    gpu = card(name, (number(labels, f"{resource}.memory") or 0) * MIB, level, host_bytes)
    if gpu is None:
        return None
    keys = [f"{resource}.{key}" for key in ("product", "memory", "replicas", "sharing-strategy")]
    keys += [_GKE_CLIENTS] if _GKE_NAME in labels else []
    mig = "MIG" in name.upper().split("-") or _GKE_PARTITION in labels
    count = number(labels, f"{resource}.count")
    return Devices(gpu, pin(labels, keys), count, *_sharing(labels, resource), mig)


def _on_gke(labels: Labels) -> Devices | None:
    gpu = cards.find(labels.get(_GKE_NAME, ""))
    if gpu is None:
        return None
    if partition := labels.get(_GKE_PARTITION):
        if not (size := re.fullmatch(r"\dg\.(\d+)gb", partition)):
            return None
        # A profile's name rounds its memory up; an eighth less is on the safe side.
        least = int(size[1]) * GIB * 7 // 8
        gpu = gpu.model_copy(
            update={"product": f"{gpu.product}-MIG-{partition}", "total_bytes": least}
        )
    requirements = pin(labels, (_GKE_NAME, _GKE_PARTITION, _GKE_SHARING, _GKE_CLIENTS))
    sharing, slices = _sharing(labels, GPU)
    if slices == 1 and not partition:
        requirements += _NEITHER_SHARED_NOR_MIG
    return Devices(gpu, requirements, None, sharing, slices, bool(partition))


def _by_karpenter(labels: Labels, prefix: str) -> Devices | None:
    name = labels.get(f"{prefix}name")
    # Azure also sells fractions of an A10 under that name, and labels no memory.
    if not name or (prefix, name.upper()) == (_AZURE, "A10"):
        return None
    size = (number(labels, f"{prefix}memory") or 0) * MIB or None
    known = cards.find(name)
    if known and size:
        # The label picks the variant. It can be nominal, or that of a fraction of the card.
        variants = (gpu for gpu in cards.KNOWN if cards.matches(name, gpu.product))
        known = next((gpu for gpu in variants if 0.9 < size / gpu.total_bytes < 1.1), known)
        known = known.model_copy(update={"total_bytes": min(size, known.total_bytes)})
    gpu = known or card(name.upper(), size, None, None)
    if gpu is None:
        return None
    sharing, slices = _sharing(labels, GPU)
    keys = [key for key in (f"{prefix}name", f"{prefix}memory") if key in labels]
    sharing_labels = pin(labels, (f"{GPU}.replicas", f"{GPU}.sharing-strategy"))
    requirements = pin(labels, keys) + (sharing_labels if slices > 1 else _NEITHER_SHARED_NOR_MIG)
    return Devices(gpu, requirements, number(labels, f"{prefix}count"), sharing, slices)


def describe(labels: Labels, resource: str, host_bytes: int | None) -> Devices:
    """`resource` is the name that the labels use, which never ends in `.shared`."""
    found = _discovered(labels, resource, host_bytes)
    if found is None and resource == GPU:
        clouds = [_on_gke(labels), *(_by_karpenter(labels, p) for p in _CLOUD_PREFIXES)]
        found = next(filter(None, clouds), None)
    if found is None:
        raise unknown_memory(resource)
    return found
