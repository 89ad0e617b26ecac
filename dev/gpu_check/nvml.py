"""The cards' memory as NVML tells it, read independently of the server."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import pynvml

_SAMPLE_SECONDS = 0.01


def memory() -> list[tuple[int, int]]:
    """Used and total bytes of each card."""
    pynvml.nvmlInit()
    handles = map(pynvml.nvmlDeviceGetHandleByIndex, range(pynvml.nvmlDeviceGetCount()))
    infos = [pynvml.nvmlDeviceGetMemoryInfo(handle, pynvml.nvmlMemory_v2) for handle in handles]
    return [(info.used, info.total) for info in infos]


@contextmanager
def growth() -> Iterator[list[int]]:
    """Keeps the list at the most by which each card's use has risen since the start."""
    before = [used for used, _ in memory()]
    peaks, done = [0] * len(before), threading.Event()

    def sample() -> None:
        while not done.wait(_SAMPLE_SECONDS):
            for index, (used, _) in enumerate(memory()):
                peaks[index] = max(peaks[index], used - before[index])

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()
