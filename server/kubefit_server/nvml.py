"""GPU memory from NVML, read on a thread of its own because its calls can hang."""

import threading
import time
from contextlib import suppress
from typing import NamedTuple

import pynvml

_EVERY_SECONDS = 2
_STALE_SECONDS = 10


class Card(NamedTuple):
    number: str
    used: int
    total: int


class GpuWatch:
    def __init__(self) -> None:
        self._reading: tuple[float, list[Card]] = (0, [])

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    def latest(self) -> list[Card]:
        taken, cards = self._reading
        return cards if time.monotonic() - taken < _STALE_SECONDS else []

    def _watch(self) -> None:
        while True:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                while True:
                    self._reading = (time.monotonic(), _read())
                    time.sleep(_EVERY_SECONDS)
            time.sleep(_STALE_SECONDS)


def _read() -> list[Card]:
    cards = []
    for number in range(pynvml.nvmlDeviceGetCount()):
        # A MIG parent gives NoPermission, and a card with unified memory NotSupported.
        with suppress(pynvml.NVMLError):
            memory = pynvml.nvmlDeviceGetMemoryInfo(pynvml.nvmlDeviceGetHandleByIndex(number))
            cards.append(Card(str(number), memory.used, memory.total))
    return cards
