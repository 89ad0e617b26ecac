"""The cards' memory as NVML tells it, read independently of the server."""

from collections.abc import Iterator
from contextlib import contextmanager

import pynvml

from dev.peaks import highest
from dev.serving import eventually
from kubefit_core.units import MIB

_SAMPLE_SECONDS = 0.01
_IDLE_BYTES = 64 * MIB  # less than any CUDA context takes


def memory() -> list[tuple[int, int]]:
    """Used and total bytes of each card."""
    pynvml.nvmlInit()
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    infos = [pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2) for handle in handles]
    return [(info.used, info.total) for info in infos]


def used() -> int:
    return sum(used for used, _ in memory())


def machine() -> str:
    pynvml.nvmlInit()
    name = pynvml.nvmlDeviceGetName(pynvml.nvmlDeviceGetHandleByIndex(0))
    return f"{len(memory())} × {name}, driver {pynvml.nvmlSystemGetDriverVersion()}"


def wait_until_idle() -> None:
    """The driver takes a moment to free what a killed process held."""
    try:
        eventually(lambda: used() < _IDLE_BYTES, seconds=30)
    except TimeoutError:
        raise TimeoutError(f"another program holds {used() // MIB:,} MiB of the cards") from None


@contextmanager
def peak() -> Iterator[list[int]]:
    """Starts from idle cards. The list's one item is the most that they have held together."""
    wait_until_idle()
    with highest(iter(lambda: [used()], None), _SAMPLE_SECONDS) as peaks:
        yield peaks
