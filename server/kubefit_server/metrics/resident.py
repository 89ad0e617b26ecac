"""The host memory that a server holds. A cgroup's own figure would count page cache too."""

from collections.abc import Iterable
from contextlib import suppress

import psutil


def resident(pids: Iterable[int]) -> int:
    """Adds up the processes' private memory, and counts the libraries that they share once."""
    private = libraries = 0
    for pid in pids:
        with suppress(psutil.Error):
            memory = psutil.Process(pid).memory_info()
            private += memory.rss - memory.shared
            libraries = max(libraries, memory.shared)
    return private + libraries
