"""The GPUs as NVML sees them, read on a thread of its own because its calls can hang."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import pynvml

_EVERY_SECONDS = 2
_STALE_SECONDS = 10


class GpuReading(NamedTuple):
    """What the card would not tell is None: unified memory has no size, and MIG no utilization."""

    name: str
    """NVML's index; for a MIG slice, its card's and its own, as in `0.1`."""
    used: float | None
    total: float | None
    utilization: float | None
    temperature: float | None
    power: float | None


class GpuWatch:
    def __init__(self) -> None:
        self.lost = False
        """A card has fallen off the bus, which only a reset of the node mends."""
        self._readings: list[GpuReading] = []
        self._read_at = 0.0

    def start(self) -> None:
        threading.Thread(target=self._watch, daemon=True).start()

    def latest(self) -> list[GpuReading]:
        """Gives nothing while NVML hangs, since old figures would pass for new."""
        return self._readings if time.monotonic() - self._read_at < _STALE_SECONDS else []

    def _watch(self) -> None:
        while True:
            with suppress(pynvml.NVMLError):
                pynvml.nvmlInit()
                break
            time.sleep(_STALE_SECONDS)
        while True:
            self._readings = list(self._read_cards())
            self._read_at = time.monotonic()
            time.sleep(_EVERY_SECONDS)

    def _read_cards(self) -> Iterator[GpuReading]:
        for number in range(self._ask(pynvml.nvmlDeviceGetCount) or 0):
            if not (card := self._ask(pynvml.nvmlDeviceGetHandleByIndex, number)):
                continue
            rates = self._ask(pynvml.nvmlDeviceGetUtilizationRates, card)
            degrees = self._ask(pynvml.nvmlDeviceGetTemperature, card, pynvml.NVML_TEMPERATURE_GPU)
            milliwatts = self._ask(pynvml.nvmlDeviceGetPowerUsage, card)
            # Under MIG the card hides its memory, and shows only this container's slices.
            slices = {
                f"{number}.{index}": part
                for index in range(self._ask(pynvml.nvmlDeviceGetMaxMigDeviceCount, card) or 0)
                if (part := self._ask(pynvml.nvmlDeviceGetMigDeviceHandleByIndex, card, index))
            }
            for name, device in (slices or {str(number): card}).items():
                # The second version leaves the driver's own part out of what is used, as plans do.
                memory = self._ask(pynvml.nvmlDeviceGetMemoryInfo, device, pynvml.nvmlMemory_v2)
                yield GpuReading(
                    name=name,
                    used=memory.used if memory else None,
                    total=memory.total if memory else None,
                    utilization=rates.gpu / 100 if rates else None,
                    temperature=degrees,
                    power=None if milliwatts is None else milliwatts / 1000,
                )

    def _ask(self, call: Callable[..., Any], *arguments: object) -> Any:
        """Returns None if NVML has no answer, and notes whether the reason is a lost card."""
        try:
            return call(*arguments)
        except pynvml.NVMLError as error:
            self.lost = self.lost or error.value == pynvml.NVML_ERROR_GPU_IS_LOST
            return None
