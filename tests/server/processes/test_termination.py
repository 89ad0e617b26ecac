"""What a pod's termination message tells the operator."""

import pytest

from dev.serving import cpu_plan
from kubefit_core.shortage import Shortage
from kubefit_core.spec import ModelSpec
from tests.server.conftest import Served

pytestmark = pytest.mark.slow

GPU, HOST = Shortage(memory="gpu"), Shortage(memory="host")


def ending(server):
    assert server.process.wait(60) == 1
    message = server.termination_log.read_text()
    return Shortage.told_in(message), message.splitlines()[-1]


@pytest.mark.parametrize(
    ("fault", "told", "words"),
    [
        ("BUFFER", GPU, "GPU 1 ran out of memory while allocating 512.00 MiB"),
        ("CUBLAS", GPU, "GPU 1 ran out of memory"),
        ("ILLEGAL", None, "SIGABRT"),
        ("QUOTING", None, "SIGABRT"),
    ],
)
def test_a_failed_load_is_a_shortage_only_if_cuda_found_no_memory(faulty, fault, told, words):
    shortage, sentence = ending(faulty({"FAULT_AT_LOAD": fault}))
    assert shortage == told
    assert words in sentence


@pytest.mark.parametrize("fault", ["HUNGRY", "BUFFER"])
def test_a_second_shortage_while_serving_is_reported(faulty, fault):
    server = faulty().ready()
    assert "GPU 1 ran out of memory" in server.complete(fault).json()["error"]["message"]
    assert ending(server)[0] == GPU


@pytest.mark.parametrize("child", ["engine", "prompt"])
@pytest.mark.parametrize("moment", ["verifying the plan", "is ready"])
def test_an_oom_kill_of_one_child_ends_the_pod(faulty, tmp_path, child, moment):
    (kills := tmp_path / "kills").touch()
    server = faulty({"OOM_KILLS": str(kills)})
    victim = server.child(child)
    server.logged(moment)
    kills.write_text("1")
    victim.kill()
    shortage, sentence = ending(server)
    assert shortage == HOST
    assert "OOM-killed" in sentence


def test_host_buffers_beyond_the_plan_are_reported_with_the_bytes(dense):
    spec = ModelSpec(model=str(dense), placement="cpu")
    plan = cpu_plan(spec)
    host = plan.host.model_copy(update={"cache_bytes": 0})
    with Served.as_pod("test", spec, plan.model_copy(update={"host": host})) as server:
        shortage, _ = ending(server)
    assert shortage.memory == "host"
    assert shortage.short_bytes == pytest.approx(plan.host.cache_bytes, rel=0.1)
