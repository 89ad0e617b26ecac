"""Starts child processes. It imports little, so that their imports can overlap with the front's."""

import os
import socket
import subprocess
import sys
from typing import Literal, NamedTuple

Role = Literal["engine", "prompt"]

_ENVIRONMENT = {
    # numpy's BLAS is not used, and would start a thread for each core of the node.
    "OPENBLAS_NUM_THREADS": "1",
    # Left to adapt, glibc keeps up to 64 MiB of freed memory in each of its arenas.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(4 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(8 << 20),
}
# Huge pages under the weights speed up decoding on the CPU by about 5%.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}


class Spawned(NamedTuple):
    process: "subprocess.Popen[bytes]"
    messages: socket.socket
    log: socket.socket


_early: dict[Role, Spawned] = {}


def spawn_early(*roles: Role) -> None:
    """A child does nothing until its first message, and ends if none can come."""
    _early.update({role: spawn(role) for role in roles})


def spawn(role: Role) -> Spawned:
    if role in _early:
        return _early.pop(role)
    (messages, its_input), (log, its_log) = socket.socketpair(), socket.socketpair()
    with its_input, its_log:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", f"kubefit_server.{role}"],
            stdin=its_input.fileno(),
            stderr=its_log.fileno(),
            env=_ENVIRONMENT | (_HUGE_PAGES if role == "engine" else {}) | os.environ,
            start_new_session=True,  # Ctrl-C is the front's to handle
        )
    return Spawned(process, messages, log)
