"""The control groups that this process is in, in either version."""

import re
from collections.abc import Iterator
from pathlib import Path


def folders(root: Path = Path("/")) -> Iterator[Path]:
    """Yields the process's own groups, each followed by those above it."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / each


def numbers(folder: Path, *names: str) -> list[int]:
    """Reads the numbers in those files that exist, without `max` and -1, which mean no limit."""
    paths = [folder / name for name in names if (folder / name).is_file()]
    return [int(word) for path in paths for word in path.read_text().split() if word.isdecimal()]


def memory_limit(root: Path = Path("/")) -> int | None:
    """Returns the tightest limit on this process, if there is any."""
    names = "memory.max", "memory.limit_in_bytes"
    limits = [limit for folder in folders(root) for limit in numbers(folder, *names)]
    return min((limit for limit in limits if limit < 1 << 62), default=None)  # v1's "no limit"


def oom_kills() -> int:
    """Counts the processes of this one's group that the kernel has killed for memory."""
    for folder in folders():
        for path in (folder / "memory.events", folder / "memory.oom_control"):
            if path.is_file() and (found := re.search(r"oom_kill (\d+)", path.read_text())):
                return int(found[1])
    return 0
