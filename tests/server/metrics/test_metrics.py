import json
import signal
import socket
from contextlib import ExitStack
from dataclasses import replace

import pytest

from dev.cuda import hollow
from dev.serving import eventually
from kubefit_core import pod
from kubefit_core.cards import find
from kubefit_core.files import ModelFile
from kubefit_core.offer import Offer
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


def test_a_request_leaves_one_line_with_its_id_timings_and_counts(serve, dense):
    server = serve(dense).ready()
    response = server.complete("SECRET", max_tokens=3)
    id = response.headers["X-Request-Id"]
    line = json.loads(server.logged(f"{{.*{id}.*")[0])
    assert response.json()["id"] == f"cmpl-{id}"
    assert (line["status"], line["prompt_tokens"], line["generated_tokens"]) == (200, 6, 3)
    assert 0 < line["queue_seconds"] <= line["first_token_seconds"] <= line["seconds"]
    server.complete("SECRET", model="SECRET")
    server.logged("model_not_found")
    assert "SECRET" not in server.log

    server.child("engine").send_signal(signal.SIGSTOP)
    assert server.metric("load_duration_seconds", phase="load") > 0
    server.child("engine").kill()
    assert server.metric("layers", placement="cpu") == 3


@pytest.fixture
def on_cards(dense, tmp_path):
    """Starts a server planned for a GPU, which stays in its download: no CUDA is needed yet."""
    hollow.build_nvml(tmp_path)
    card = replace(hollow.GENERATIONS["ada"], total_bytes=24 << 30, neighbour_bytes=5 << 30)
    spec = ModelSpec(model=str(dense))
    with socket.create_server(("127.0.0.1", 0)) as silent, ExitStack() as servers:
        file = ModelFile(url=f"http://127.0.0.1:{silent.getsockname()[1]}/model.gguf", size=1000)

        def start(*states, **offer):
            machine = hollow.Machine(tmp_path, tmp_path, (replace(card, state=s) for s in states))
            environment = machine.environment | {pod.CACHE_DIR_ENV: str(tmp_path)}
            plan = plan_on(spec, [Offer(id="l4", gpus=(find("L4"),), **offer)])
            plan = plan.model_copy(update={"files": (file,)})
            server = Served.as_pod("test", spec, plan, **environment)
            return servers.enter_context(server)

        yield start


def test_each_kind_of_card_gives_what_can_be_known(on_cards):
    server = on_cards("whole", "mig", "unified")
    eventually(lambda: server.metric("gpu_power_watts"))
    names = "memory_used_bytes", "memory_total_bytes", "utilization_ratio", "temperature_celsius"

    def readings(gpu):
        return [server.metric(f"gpu_{name}", gpu=gpu) for name in (*names, "power_watts")]

    assert readings("0") == [5 << 30, 24 << 30, 0.75, 61, 70.5]
    assert readings("1.2") == [5 << 30, 24 << 30, None, 61, 70.5]
    assert readings("2") == [None, None, 0.75, 61, 70.5]
    assert (server.metric("gpu_shared"), server.metric("gpu_lost")) == (0, 0)
    assert server.metric("memory_planned_bytes", device="gpu0") > 0


def test_while_downloading_with_nvml_hung_everything_still_answers(on_cards):
    server = on_cards("hanging", sharing="mps", slices=4)
    assert (server.metric("up"), server.metric("gpu_shared")) == (0, 1)
    assert server.metric("memory_used_bytes") is server.metric("gpu_memory_used_bytes") is None
    assert 'vllm:num_requests_waiting{model="test"} 0' in server.http.get("/metrics").text
    assert server.http.get("/healthz").status_code == 200
    assert server.http.get("/readyz").status_code == 503
    assert "not ready yet" in server.complete("A").json()["error"]["message"]
    server.process.terminate()
    assert server.process.wait(60) == 0


def test_a_lost_card_fails_health(on_cards):
    server = on_cards("whole", "lost")
    eventually(lambda: server.metric("gpu_lost"))
    health = server.http.get("/healthz")
    assert (health.status_code, health.text) == (503, "a GPU has fallen off the bus\n")
