import pytest

from kubefit_core.planner import machine
from kubefit_core.units import MIB

V2 = {
    "proc/self/cgroup": "0::/pods/mine\n",
    "sys/fs/cgroup/pods/memory.max": f"{64 * MIB}\n",
    "sys/fs/cgroup/pods/cpu.max": "max 100000\n",
    "sys/fs/cgroup/pods/mine/memory.max": "max\n",
    "sys/fs/cgroup/pods/mine/cpu.max": "50000 100000\n",
}
# A container sees its own group at the root, under the path that the host knows it by.
V1 = {
    "proc/self/cgroup": "5:memory:/docker/abc\n4:cpu,cpuacct:/docker/abc\n",
    "sys/fs/cgroup/memory/memory.limit_in_bytes": f"{64 * MIB}\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
    "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
}


def offer(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return machine.offer([], root)


@pytest.mark.parametrize("files", [V1, V2])
def test_the_cgroups_limits_bound_the_offer(files, tmp_path):
    here = offer(tmp_path, files)
    assert (here.host_bytes, here.cores) == (64 * MIB, 0.5)


def test_without_a_quota_whole_cores_are_offered(tmp_path):
    assert offer(tmp_path, V1 | {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "-1\n"}).cores >= 1
