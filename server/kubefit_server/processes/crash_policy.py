"""Why the engine died, and when to stop starting it again.

A restart is cheaper than a new pod, and keeps the requests. But an engine that keeps dying should
end the server, so that Kubernetes shows the failure and the operator can plan again.
"""

import signal
from dataclasses import dataclass

from kubefit_core import cgroup
from kubefit_core.child.process import ChildExit
from kubefit_core.errors import KubefitError
from kubefit_core.shortage import ShortageError
from kubefit_server.processes.termination import oom_killed

# These two count since the last token. Singling out one sequence takes three crashes.
_MOST_IN_A_ROW = 5
_MOST_SEQUENCES_BLAMED = 8
_MOST_WHILE_LOADING = 3
# A shortage of GPU memory comes back, however many small requests succeed in between.
_MOST_FOR_GPU_MEMORY = 2


@dataclass(frozen=True)
class EngineCrash:
    """One death of the engine."""

    exit: ChildExit
    was_ready: bool
    hung: bool
    """The front killed it because it had stopped reporting."""
    shortage_error: ShortageError | None
    """What the engine itself said of its GPU's memory."""

    @property
    def reason(self) -> str:
        """The label under which the restart is counted."""
        if self.shortage_error:
            return "gpu_memory"
        return "hang" if self.hung else "crash"

    @property
    def cause(self) -> str:
        """What happened, as the end of a sentence for people."""
        if self.shortage_error:
            return str(self.shortage_error)
        return "it stopped responding." if self.hung else str(self.exit)


class CrashPolicy:
    """Counts the engine's crashes, and ends the server when another start would not help."""

    def __init__(self) -> None:
        self._in_a_row = self._blamed = self._while_loading = self._for_gpu_memory = 0
        self._oom_kills = cgroup.oom_kills()

    def record_progress(self) -> None:
        """Notes that the engine has done some work, so it is not dying in a loop."""
        self._in_a_row = self._blamed = 0

    def record_blame(self) -> None:
        """Notes that the latest crashes were one sequence's doing, and not the engine's."""
        self._in_a_row = 0
        self._blamed += 1

    def record_crash(self, crash: EngineCrash) -> None:
        """Notes a crash, and raises KubefitError if the server should end."""
        before, self._oom_kills = self._oom_kills, cgroup.oom_kills()
        if crash.exit.status == -signal.SIGKILL and not crash.hung and self._oom_kills > before:
            raise oom_killed("The engine")
        self._in_a_row += 1
        self._while_loading = 0 if crash.was_ready else self._while_loading + 1
        if crash.shortage_error:
            self._for_gpu_memory += 1
        if (
            self._in_a_row >= _MOST_IN_A_ROW
            or self._blamed >= _MOST_SEQUENCES_BLAMED
            or self._while_loading >= _MOST_WHILE_LOADING
            or self._for_gpu_memory >= _MOST_FOR_GPU_MEMORY
        ):
            message = f"The engine keeps dying. The last time, {crash.cause}"
            if crash.shortage_error:
                raise ShortageError(message, crash.shortage_error.shortage)
            raise KubefitError(message)
