"""Starts a child process and follows it to its end.

This module imports only the standard library, so that a parent can start a child before its own
heavy imports.
"""

import os
import signal
import socket
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Mapping
from typing import NamedTuple

# numpy's BLAS is not used, and would start a thread for each core of the node.
_ENVIRONMENT = {"OPENBLAS_NUM_THREADS": "1"}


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
    """A running `python -m module`.

    `environment` holds variables for the child, which the user's own override. Nothing that a
    `quiet` child prints reaches the user.
    """

    def __init__(
        self, module: str, environment: Mapping[str, str] = {}, *, quiet: bool = False
    ) -> None:
        self.socket, childs_end = socket.socketpair()
        with childs_end:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", module],
                stdin=childs_end.fileno(),
                stdout=subprocess.DEVNULL if quiet else None,
                stderr=subprocess.PIPE,
                env={**_ENVIRONMENT, **environment, **os.environ},
                start_new_session=True,  # Ctrl-C is the parent's to handle
            )
        self.pid = self._process.pid
        self.kill = self._process.kill
        self._last_words: deque[str] = deque(maxlen=12)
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
                    self._last_words.append(text[:300])
                if not quiet:
                    os.write(2, line)  # a daemon thread may not hold sys.stderr's lock at exit
