"""Runs as many threads as the node has cores for at the moment, up to the plan's number.

llama.cpp's threads meet at a barrier hundreds of times for each token. If one of them has lost its
core to a neighbour, all the others wait for it there, so one thread too many costs far more than
one too few. Two things guard against that.

A waiting thread spins only briefly before it sleeps (`processes/spawning.py`), which bounds the
harm. And the kernel counts each thread's *run delay*, the time in which it could have run but had
no core, whether because of a neighbour or of a cgroup's quota. The delay of all threads in a second
is the number of cores that they lack, and so many threads are dropped.

No counter shows that a core could be had again: an idle one may be beyond the quota, and a busy one
may be the pod's by its request. So all the threads are tried again after a pause, which doubles
while the trials fail. A brief disturbance then costs little, and so does a lasting one.
"""

import math
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

_WINDOW_SECONDS = 0.1  # the period of a cgroup's quota, and some tens of time slices
# A thread that shares its core with a busy neighbour lacks half a core. The front and the kernel
# take less than this, and dropping a thread for them would cost more than it saves.
_TOLERATED_CORES = 0.35
_LONGEST_PAUSE = 32  # in windows, so that failed trials take a thirtieth of the time


class ThreadCount:
    """Chooses the number of threads for each window from the cores that the last one lacked."""

    def __init__(self, most: int) -> None:
        self._most = self._count = most
        self._pause = 1
        self._windows_to_trial = 0

    def after(self, lacking_cores: float) -> int:
        surplus = math.ceil(lacking_cores - _TOLERATED_CORES)
        if self._count < self._most:
            self._windows_to_trial -= 1
            self._count = self._count - surplus if self._windows_to_trial else self._most
        elif surplus:
            self._count -= surplus
            self._windows_to_trial = self._pause
            self._pause = min(2 * self._pause, _LONGEST_PAUSE)
        else:
            self._pause = max(self._pause // 2, 1)
        self._count = max(self._count, 1)
        return self._count


def adapt(most: int, set_threads: Callable[[int], None]) -> None:
    """Keeps calling `set_threads` from a thread of its own, so that every kind of work gains."""
    if most > 1:
        threading.Thread(target=_follow, args=(most, set_threads), daemon=True).start()


def _follow(most: int, set_threads: Callable[[int], None]) -> None:
    count = ThreadCount(most)
    delays, read_at = _run_delays(), time.monotonic()
    while True:
        time.sleep(_WINDOW_SECONDS)
        earlier, began = delays, read_at
        delays, read_at = _run_delays(), time.monotonic()
        waited = sum(max(delay - earlier.get(thread, 0), 0) for thread, delay in delays.items())
        set_threads(count.after(waited / (read_at - began)))


def _run_delays() -> dict[int, float]:
    """Returns each other thread's run delay in seconds, or nothing if the kernel keeps no count."""
    delays = {}
    for task in Path("/proc/self/task").iterdir():
        with suppress(OSError):  # the thread may have ended
            delays[int(task.name)] = int((task / "schedstat").read_bytes().split()[1]) / 1e9
    delays.pop(threading.get_native_id(), None)
    return delays
