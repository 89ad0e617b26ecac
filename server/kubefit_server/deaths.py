"""Why the engine died, and when to stop starting it again."""

import re
from dataclasses import dataclass
from functools import cached_property

from kubefit_core import cgroup
from kubefit_core.errors import KubefitError

# With no token produced meanwhile. Singling out one request takes three deaths.
_MOST_IN_A_ROW = 5
_MOST_REQUESTS_BLAMED = 8
_MOST_WHILE_LOADING = 3
# A shortage of GPU memory comes back, however many small requests succeed in between.
_MOST_FOR_GPU_MEMORY = 2

_GPU_MEMORY = re.compile(r"CUDA error: out of memory|cudaMalloc failed|CUBLAS_STATUS_ALLOC_FAILED")
_DEVICE = re.compile(r"(?:on device|current device:) (\d+)")
_AMOUNT = re.compile(r"allocating ([\d.]+ MiB)")


@dataclass(frozen=True)
class Death:
    ending: str
    last_words: list[str]
    serving: bool
    hung: bool

    @cached_property
    def reason(self) -> str:
        if self.hung:
            return "hang"
        return "gpu_memory" if any(map(_GPU_MEMORY.search, self.last_words)) else "crash"

    @cached_property
    def cause(self) -> str:
        if self.reason == "hang":
            return "it stopped responding."
        if self.reason == "gpu_memory":
            words = "\n".join(self.last_words)
            device, amount = _DEVICE.search(words), _AMOUNT.search(words)
            where = f"GPU {device[1]}" if device else "a GPU"
            return f"{where} ran out of memory{f' while allocating {amount[1]}' if amount else ''}."
        said = " ".join(line.strip() for line in self.last_words[-3:])
        return f"it ended with {self.ending}" + (f", saying: {said}" if said else ".")


class Deaths:
    def __init__(self) -> None:
        self._in_a_row = self._blamed = self._while_loading = self._for_gpu_memory = 0
        self._oom_kills = cgroup.oom_kills()

    def forgive(self) -> None:
        """The engine has done some work."""
        self._in_a_row = self._blamed = 0

    def explain(self) -> None:
        """The latest deaths were one request's doing."""
        self._in_a_row, self._blamed = 0, self._blamed + 1

    def record(self, death: Death) -> None:
        """Raises KubefitError if the server should end."""
        before, self._oom_kills = self._oom_kills, cgroup.oom_kills()
        if death.ending == "SIGKILL" and not death.hung and self._oom_kills > before:
            raise KubefitError("The engine was OOM-killed: it ran out of host memory.")
        self._in_a_row += 1
        self._while_loading = 0 if death.serving else self._while_loading + 1
        self._for_gpu_memory += death.reason == "gpu_memory"
        if (
            self._in_a_row >= _MOST_IN_A_ROW
            or self._blamed >= _MOST_REQUESTS_BLAMED
            or self._while_loading >= _MOST_WHILE_LOADING
            or self._for_gpu_memory >= _MOST_FOR_GPU_MEMORY
        ):
            raise KubefitError(f"The engine keeps dying. The last time, {death.cause}")
