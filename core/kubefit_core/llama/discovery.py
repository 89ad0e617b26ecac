"""This machine's cards that the engine can use, in the planner's terms."""

from contextlib import suppress

from kubefit_core import cards as products
from kubefit_core.llama import library
from kubefit_core.offer import Gpu


def cards() -> dict[library.Device, Gpu]:
    """Returns each of llama.cpp's devices as a Gpu, with the bytes that it has free now."""
    devices = library.gpus()
    capabilities = _capabilities() if devices else {}
    found = {}
    for device in devices:
        free, total = device.memory()
        # A MIG slice is described as its card, then "MIG" and the profile.
        card = device.description.partition(" MIG ")[0]
        found[device] = Gpu(
            product=products.short_name(device.description),
            total_bytes=total,
            free_bytes=free,
            compute_capability=capabilities.get(card),
            unified=device.kind == library.DEVICE_IGPU,
        )
    return found


def _capabilities() -> dict[str, str]:
    """Returns compute capabilities by product, since NVML and CUDA number devices differently."""
    import pynvml  # takes 40 ms, which a start without GPUs is spared

    found = {}
    with suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        for index in range(pynvml.nvmlDeviceGetCount()):
            handle = pynvml.nvmlDeviceGetHandleByIndex(index)
            major, minor = pynvml.nvmlDeviceGetCudaComputeCapability(handle)
            found[pynvml.nvmlDeviceGetName(handle)] = f"{major}.{minor}"
    return found
