import socket
import subprocess
from pathlib import Path

import pytest

from dev.serving import eventually
from kubefit_core import pod
from kubefit_core.cards import find
from kubefit_core.offer import Offer
from kubefit_core.plan import ModelFile
from kubefit_core.planner import plan_on
from kubefit_core.spec import ModelSpec
from tests.server.conftest import Served

pytestmark = pytest.mark.slow


def test_counters_equal_what_clients_saw_and_use_is_within_the_plan(serve, dense):
    server = serve(dense).ready()
    usages = [server.complete("X" * 50, max_tokens=7).json()["usage"] for _ in range(2)]
    server.complete("")
    server.http.get("/made/up")
    assert server.metric("up", model="test") == 1
    assert server.metric("tokens_total", kind="prompt") == 100
    assert server.metric("tokens_total", kind="generated") == 14
    cached = usages[1]["prompt_tokens_details"]["cached_tokens"]
    assert server.metric("tokens_total", kind="cached") == cached == 49
    assert server.metric("requests_total", endpoint="/v1/completions", outcome="ok") == 2
    assert server.metric("requests_total", endpoint="/v1/completions", outcome="refused") == 1
    assert server.metric("requests_total", endpoint="other") == 1
    assert server.metric("time_to_first_token_seconds_count") == 2
    assert server.metric("time_per_output_token_seconds_count") == 2
    for part in ("weights", "cache", "compute", "reserve"):
        used = server.metric("memory_used_bytes", device="host", part=part)
        assert 0 < used <= server.metric("memory_planned_bytes", device="host", part=part)
    assert server.metric("gpu_memory_used_bytes") is None


def test_while_downloading_health_and_gpu_memory_answer_and_requests_are_told(dense, tmp_path):
    source = Path(__file__).with_name("nvml.c")
    subprocess.run(["cc", "-shared", "-o", tmp_path / "libnvidia-ml.so.1", source], check=True)
    spec = ModelSpec(model=str(dense))
    plan = plan_on(spec, [Offer(id="l4", gpus=(find("L4"),))])
    environment = {"LD_LIBRARY_PATH": str(tmp_path), pod.CACHE_DIR_ENV: str(tmp_path)}
    with socket.create_server(("127.0.0.1", 0)) as silent:
        file = ModelFile(url=f"http://127.0.0.1:{silent.getsockname()[1]}/model.gguf", size=1000)
        plan = plan.model_copy(update={"files": (file,)})
        with Served.as_pod("test", spec, plan, **environment) as server:
            assert eventually(lambda: server.metric("gpu_memory_used_bytes", gpu="0")) == 5 << 30
            assert server.metric("gpu_memory_total_bytes") == 24 << 30
            assert (
                server.metric("memory_planned_bytes", device="gpu0") == plan.gpus[0].planned_bytes
            )
            assert (server.metric("up"), server.metric("memory_used_bytes")) == (0, None)
            assert server.http.get("/healthz").status_code == 200
            assert server.http.get("/readyz").status_code == 503
            assert "not ready yet" in server.complete("A").json()["error"]["message"]
            server.process.terminate()
            assert server.process.wait(60) == 0
