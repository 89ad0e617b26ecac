"""This machine as an offer, within the limits of the cgroup that the process is in."""

import os
from collections.abc import Sequence
from pathlib import Path

import psutil

from kubefit_core import cgroup
from kubefit_core.offer import Gpu, Offer


def offer(gpus: Sequence[Gpu], root: Path = Path("/")) -> Offer:
    """Returns the offer of this machine with those cards. The cgroup is read under `root`."""
    available = psutil.virtual_memory().available
    memory = min(available, cgroup.memory_limit(root) or available)
    # Two threads on one physical core slow each other down.
    cores = [float(min(len(os.sched_getaffinity(0)), psutil.cpu_count(logical=False) or 1 << 16))]
    for folder in cgroup.folders(root):
        quota = cgroup.numbers(folder, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(quota) == 2:  # without a limit, the quota reads "max" or -1
            cores.append(quota[0] / quota[1])
    return Offer(id="this machine", gpus=tuple(gpus), host_bytes=memory, cores=min(cores))
