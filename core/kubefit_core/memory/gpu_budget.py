"""How much of a card a plan may use, and how much it needs there.

A card's label overstates it. The driver keeps a part, which is left out of what is *usable*. CUDA's
context, its kernels and its scratch pool then come out of that, and form the plan's *reserve*. The
figures for the driver, the context and the kernels are allowances, taken from public logs and
rounded against us: they predict less free memory than each logged card had.
"""

from collections.abc import Sequence

from kubefit_core.memory.dry_run import Measurement
from kubefit_core.offer import Gpu
from kubefit_core.plan import cuda_context
from kubefit_core.units import MIB

# Kernels, cuBLAS's workspace and CUDA graphs, loaded at first use. Public logs of five kinds of
# card show 19 to 188 MiB beyond the bare context.
_FIRST_USE_BYTES = 192 * MIB


def usable(gpu: Gpu, headroom: int = 0) -> int:
    """Returns the bytes that CUDA offers before its context is made, less the headroom."""
    if gpu.free_bytes is not None:  # this was read with a context in place
        return gpu.free_bytes + cuda_context(gpu.total_bytes) - headroom
    # The driver keeps 377 MiB of a 12 GiB card, 448 of a T4, 601 of an L40S and 717 of an A100.
    driver = min(400 * MIB, gpu.total_bytes // 20) + gpu.total_bytes // 200
    return gpu.total_bytes - driver - headroom


def gpu_reserve(gpu: Gpu, scratch: int) -> int:
    """Returns the bytes that a card takes beyond llama.cpp's buffers."""
    return cuda_context(gpu.total_bytes) + _FIRST_USE_BYTES + scratch


def needs(measured: Measurement, gpus: Sequence[Gpu]) -> list[int]:
    """Returns the bytes of each card's buffers and reserve together."""
    return [
        sum(buffers) + gpu_reserve(gpu, scratch)
        for gpu, buffers, scratch in zip(gpus, measured.gpus, measured.scratch, strict=True)
    ]


def fits(measured: Measurement, gpus: Sequence[Gpu], budgets: Sequence[int]) -> bool:
    return all(need <= budget for need, budget in zip(needs(measured, gpus), budgets, strict=True))
