"""Starts a child process and follows it to its end.

This module imports only the standard library, so that `spawn_early` can run before the parent's
own imports.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from typing import NamedTuple

# A variable that the user has set takes precedence.
_ENVIRONMENT = {
    # numpy's BLAS is not used, and would start a thread for each core of the node.
    "OPENBLAS_NUM_THREADS": "1",
    # Left to adapt, glibc keeps up to 64 MiB of freed memory in each of its arenas. A plan's host
    # memory counts only what is in use, so it relies on these three.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(4 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(8 << 20),
}
_KEPT_LINES = 12
_KEPT_LINE_LENGTH = 300


class ChildExit(NamedTuple):
    """How a child ended."""

    status: int
    """The exit status, or minus the number of the signal that killed it."""
    last_words: list[str]
    """The last lines of its standard error."""

    def __str__(self) -> str:
        ending = f"exit status {self.status}"
        if self.status < 0:
            ending = signal.Signals(-self.status).name
        said = " ".join(self.last_words[-3:])
        return f"it ended with {ending}, saying: {said}" if said else f"it ended with {ending}."


class ChildProcess:
    """A running `python -m module`. Nothing that a `quiet` child prints reaches the user."""

    def __init__(self, module: str, *, quiet: bool = False) -> None:
        self.socket, childs_end = socket.socketpair()
        with childs_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=childs_end.fileno(),
                stdout=subprocess.DEVNULL if quiet else None,
                stderr=subprocess.PIPE,
                env=_ENVIRONMENT | os.environ,
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )
        self.pid = self._process.pid
        self.kill = self._process.kill
        self._last_words: deque[str] = deque(maxlen=_KEPT_LINES)
        self._follower = threading.Thread(target=self._follow, args=[quiet], daemon=True)
        self._follower.start()

    def wait(self) -> ChildExit:
        """Blocks until the child has ended and all of its log has been read."""
        self._follower.join()
        return ChildExit(self._process.wait(), list(self._last_words))

    def _follow(self, quiet: bool) -> None:
        assert self._process.stderr
        with self._process:  # leaving it reaps the child
            for line in self._process.stderr:
                if text := line.decode(errors="replace").strip():
                    self._last_words.append(text[:_KEPT_LINE_LENGTH])
                if not quiet:
                    os.write(2, line)  # a daemon thread may not hold sys.stderr's lock at exit


_spawned_early: dict[str, ChildProcess] = {}


def spawn_early(module: str) -> None:
    """Starts a child for a later `spawn` to take, so that its imports overlap with the parent's."""
    _spawned_early[module] = ChildProcess(module)


def spawn(module: str) -> ChildProcess:
    """Takes the child that was started early, or else starts one."""
    return _spawned_early.pop(module, None) or ChildProcess(module)
