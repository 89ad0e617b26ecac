"""The host memory that a server holds. A cgroup's own figure would count page cache too."""

from collections.abc import Iterable
from contextlib import suppress

import psutil


def resident(pids: Iterable[int]) -> int:
    """The processes' private memory, and the libraries that they share counted once."""
    private = libraries = 0
    for pid in pids:
        with suppress(psutil.Error):
            memory = psutil.Process(pid).memory_info()
            shared = memory.shared
            private, libraries = private + memory.rss - shared, max(libraries, shared)
    return private + libraries
