"""This machine as an offer, within the limits of the cgroup that the process is in."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import psutil

from kubefit_core.offer import Gpu, Offer


def offer(gpus: Sequence[Gpu], root: Path = Path("/")) -> Offer:
    memory = [psutil.virtual_memory().available]
    # Two threads on one physical core slow each other down.
    cores = [float(min(len(os.sched_getaffinity(0)), psutil.cpu_count(logical=False) or 1 << 16))]
    for folder in _cgroups(root):
        memory += _numbers(folder, "memory.max") + _numbers(folder, "memory.limit_in_bytes")
        quota = _numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:  # without a limit, the quota reads "max" or -1
            cores.append(quota[0] / quota[1])
    return Offer(id="this machine", gpus=tuple(gpus), host_bytes=min(memory), cores=min(cores))


def _cgroups(root: Path) -> Iterator[Path]:
    """The process's groups and all above them, in either version of cgroups."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        for each in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / each


def _numbers(folder: Path, *names: str) -> list[int]:
    paths = [folder / name for name in names if (folder / name).is_file()]
    return [int(word) for path in paths for word in path.read_text().split() if word.isdecimal()]
