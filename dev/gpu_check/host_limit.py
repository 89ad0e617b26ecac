"""A limit on a server's host memory, enforced by the kernel as a pod's is."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from dev.serving import eventually

# The hierarchy and the file with the limit, under cgroup v2 and under v1.
_VERSIONS = ("/sys/fs/cgroup", "memory.max"), ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")


@contextmanager
def limited(limit_bytes: int) -> Iterator[list[object]]:
    """Yields a launcher that starts its arguments in a new control group. It needs root."""
    root, limit_file = _VERSIONS[not Path("/sys/fs/cgroup/cgroup.controllers").exists()]
    group = Path(root, f"kubefit-gpu-check-{os.getpid()}")
    group.mkdir()
    members = group / "cgroup.procs"
    try:
        (group / limit_file).write_text(str(limit_bytes))
        yield ["sh", "-c", 'echo $$ >"$0" && exec "$@"', members]
    finally:
        eventually(lambda: not members.read_text())
        group.rmdir()
