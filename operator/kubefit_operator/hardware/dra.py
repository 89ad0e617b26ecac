"""GPUs that NVIDIA's driver for dynamic resource allocation publishes in ResourceSlices."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable

from kubefit_core.cluster.names import Object
from kubefit_core.units import MIB
from kubefit_operator.hardware import labels as gpu_labels
from kubefit_operator.hardware.nodes import amount, host_offer
from kubefit_operator.hardware.target import HOSTNAME, Target, pin

DRIVER = "gpu.nvidia.com"
_CLASSES = {"gpu": "gpu.nvidia.com", "mig": "mig.nvidia.com"}
_MEMORY_LABEL = f"{gpu_labels.GPU}.memory"


def _attribute(device: Object, name: str) -> str:
    value = device.get("attributes", {}).get(name, {})
    return str(value.get("string") or value.get("version") or "")


def devices_by_node(slices: Iterable[Object]) -> dict[str, list[Object]]:
    """The usable devices. While a driver replaces a pool, only its newest slices count."""
    specs = [s["spec"] for s in slices if s["spec"]["driver"] == DRIVER]
    newest: Counter[str] = Counter()
    for spec in specs:
        newest[spec["pool"]["name"]] = max(newest[spec["pool"]["name"]], spec["pool"]["generation"])
    found = defaultdict(list)
    for spec in specs:
        if spec["pool"]["generation"] == newest[spec["pool"]["name"]]:
            for device in spec.get("devices", ()):
                tainted = any(taint["effect"] != "None" for taint in device.get("taints", ()))
                if _attribute(device, "type") in _CLASSES and not tainted:
                    found[spec.get("nodeName", "")].append(device)
    return dict(found)


def _kind(device: Object) -> tuple[str, ...]:
    names = ("type", "productName", "profile", "cudaComputeCapability")
    memory = device.get("capacity", {}).get("memory", {}).get("value", "")
    return (*(_attribute(device, name) for name in names), memory)


def kinds(devices: list[Object]) -> list[tuple[tuple[str, ...], int]]:
    return sorted(Counter(map(_kind, devices)).items())


def _selector(product: str, memory: str) -> str:
    """A missing key is an error in CEL, and one error fails the pod's scheduling."""
    attributes, capacity = f"device.attributes['{DRIVER}']", f"device.capacity['{DRIVER}']"
    named = f"has({attributes}.productName) && {attributes}.productName == {json.dumps(product)}"
    large = f"has({capacity}.memory) && {capacity}.memory.compareTo(quantity('{memory}')) >= 0"
    return " && ".join([named] * bool(product) + [large] * bool(memory)) or "true"


def site(node: Object, kind: tuple[str, ...], count: int) -> Target:
    labels, host = node["metadata"]["labels"], host_offer(node)
    device_type, product, profile, version, memory = kind
    labelled = 0 if memory or profile else gpu_labels.number(labels, _MEMORY_LABEL) or 0
    size = int(amount(memory)) if memory else labelled * MIB
    name = f"{product or 'GPU'}-MIG-{profile}" if profile else product or "GPU"
    gpu = gpu_labels.card(name, size, ".".join(version.split(".")[:2]), host.host_bytes)
    if gpu is None:
        raise gpu_labels.unknown_memory()
    gpus = (gpu,) * (count if device_type == "gpu" else 1)
    return Target(
        offer=host.model_copy(update={"gpus": gpus, "resource": _CLASSES[device_type]}),
        requirements=pin(labels, [_MEMORY_LABEL] if labelled else []),
        devices=_selector(product, memory),
        hosts=(labels[HOSTNAME],) if HOSTNAME in labels else (),
    )
