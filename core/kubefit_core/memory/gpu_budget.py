"""How much of a card a plan may use, and what it sets aside. docs/accuracy.md has the readings."""

from kubefit_core.offer import Gpu
from kubefit_core.plan import Layout, cuda_context
from kubefit_core.units import MIB

# Kernels, cuBLAS's workspace and CUDA graphs, loaded at first use. Public logs of five kinds of
# card show 19 to 188 MiB beyond the bare context.
_FIRST_USE_BYTES = 192 * MIB


def usable(gpu: Gpu, headroom: int = 0) -> int:
    """What CUDA offers, before its context."""
    if gpu.free_bytes is not None:  # read with a context in place
        return gpu.free_bytes + cuda_context(gpu.total_bytes) - headroom
    # The driver keeps 377 MiB of a 12 GiB card, 448 of a T4, 601 of an L40S and 717 of an A100.
    driver = min(400 * MIB, gpu.total_bytes // 20) + gpu.total_bytes // 200
    return gpu.total_bytes - driver - headroom


def gpu_reserve(gpu: Gpu, scratch: int) -> int:
    return cuda_context(gpu.total_bytes) + _FIRST_USE_BYTES + scratch


def host_slack(layout: Layout, weights: int) -> int:
    """How far the host's buffers in the pod may exceed those of the dry run."""
    if layout.layer_split:
        # The kernel's page tables take 8 bytes for each 4 KiB, and count against the pod. And
        # real CUDA may leave the CPU an operation that a stand-in took.
        return weights // 512 + 16 * MIB
    # Another processor repacks differently: AMX makes a Q4_K block 148 bytes instead of 144.
    return weights * 3 // 100
