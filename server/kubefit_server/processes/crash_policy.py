"""Why the engine died, and when to stop starting it again."""

from dataclasses import dataclass

from kubefit_core import cgroup
from kubefit_core.errors import KubefitError
from kubefit_core.shortage import ShortageError
from kubefit_server.processes.termination import oom_killed

# With no token produced meanwhile. Singling out one request takes three deaths.
_MOST_IN_A_ROW = 5
_MOST_REQUESTS_BLAMED = 8
_MOST_WHILE_LOADING = 3
# A shortage of GPU memory comes back, however many small requests succeed in between.
_MOST_FOR_GPU_MEMORY = 2


@dataclass(frozen=True)
class Death:
    ending: str
    last_words: list[str]
    serving: bool
    hung: bool
    short: ShortageError | None
    """What the engine itself said of its GPU's memory."""

    @property
    def reason(self) -> str:
        if self.short:
            return "gpu_memory"
        return "hang" if self.hung else "crash"

    @property
    def cause(self) -> str:
        if self.short:
            return str(self.short)
        if self.hung:
            return "it stopped responding."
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
            raise oom_killed("The engine")
        self._in_a_row += 1
        self._while_loading = 0 if death.serving else self._while_loading + 1
        self._for_gpu_memory += death.reason == "gpu_memory"
        if (
            self._in_a_row >= _MOST_IN_A_ROW
            or self._blamed >= _MOST_REQUESTS_BLAMED
            or self._while_loading >= _MOST_WHILE_LOADING
            or self._for_gpu_memory >= _MOST_FOR_GPU_MEMORY
        ):
            message = f"The engine keeps dying. The last time, {death.cause}"
            if death.short:
                raise ShortageError(message, death.short.shortage)
            raise KubefitError(message)
