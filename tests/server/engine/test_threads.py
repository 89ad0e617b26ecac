import os
import subprocess
import sys
from pathlib import Path

import pytest

from kubefit_server.engine.threads import ThreadCount


def counts(count: ThreadCount, threads: int, cores: list[float]) -> list[int]:
    """Returns the threads after each window, on a node that gives so many cores in each."""
    return [threads := count.after(max(threads - each, 0)) for each in cores]


@pytest.mark.parametrize(
    ("most", "cores", "expected"), [(2, 1.5, 1), (2, 0.2, 1), (8, 6, 6), (64, 4, 4)]
)
def test_the_threads_are_those_that_have_cores_but_for_rare_trials(most, cores, expected):
    seen = counts(ThreadCount(most), most, [cores] * 1000)
    assert set(seen) == {expected, most}
    assert seen.count(most) < 40


def test_the_work_of_the_front_takes_no_thread_away():
    assert set(counts(ThreadCount(2), 2, [1.8] * 100)) == {2}


def test_a_brief_disturbance_costs_one_window():
    assert counts(ThreadCount(4), 4, [4, 2, 4, 4, 2, 4]) == [4, 2, 4, 4, 2, 4]


def test_all_threads_return_soon_after_the_neighbour_has_left():
    seen = counts(ThreadCount(8), 8, [3] * 500 + [8] * 100)
    assert set(seen[533:]) == {8}


CROWDED = """
import hashlib, os, threading
from kubefit_server.engine import threads

def spin():
    while True:
        hashlib.sha256(bytes(1 << 20))  # it lets go of the interpreter's lock

for _ in range(3):
    threading.Thread(target=spin, daemon=True).start()
threads.adapt(3, lambda count: count == 1 and os._exit(0))
threading.Event().wait()
"""


@pytest.mark.skipif(not Path("/proc/self/schedstat").exists(), reason="the kernel has no count")
def test_the_kernel_shows_that_three_threads_have_one_core():
    core = str(min(os.sched_getaffinity(0)))
    subprocess.run(["taskset", "-c", core, sys.executable, "-c", CROWDED], check=True, timeout=20)
