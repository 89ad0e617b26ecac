"""What the operator reads to scale a model."""

import socket

import pytest
from fastapi.testclient import TestClient

from dev.serving import cpu_plan, eventually
from kubefit_core import pod
from kubefit_core.activity import ACTIVITY_PATH, LEAVING, Activity
from kubefit_core.spec import ModelSpec
from kubefit_server.api.app import make_app
from kubefit_server.lifecycle import ServerState

pytestmark = pytest.mark.slow

KEY = "a-key-of-some-length"


def test_only_requests_for_the_model_with_a_key_are_activity(serve, dense, tmp_path):
    (tmp_path / "key").write_text(KEY)
    server = serve(dense, {pod.API_KEYS_DIR_ENV: str(tmp_path)}, context=256).ready()
    keyed = {"Authorization": f"Bearer {KEY}"}

    def activity():
        return Activity.model_validate_json(server.http.get(ACTIVITY_PATH).content)

    before = activity()
    for path in ("/metrics", "/readyz", "/v1/models", "/api/tags", "/api/ps"):
        server.http.get(path, headers=keyed).raise_for_status()
    server.http.post("/api/show", json={"model": "test"}, headers=keyed).raise_for_status()
    assert server.complete("no key", max_tokens=1).status_code == 401
    after = activity()
    assert (after.ended, after.idle_seconds > before.idle_seconds) == (0, True)

    body = {"prompt": "brief", "max_tokens": 1}
    server.http.post("/v1/completions", json=body, headers=keyed).raise_for_status()
    eventually(lambda: activity().ended == 1)
    assert activity().running == activity().waiting == 0


def test_it_tells_the_capabilities_that_the_template_gives(script):
    told = Activity.model_validate_json(script.http.get(ACTIVITY_PATH).content).capabilities
    assert "tools" in told and list(told) == script.ollama.show("test").capabilities


def test_only_a_caller_that_knows_the_pods_name_can_say_that_it_goes_to_sleep(dense):
    spec = ModelSpec(model=str(dense), placement="cpu", context=256)
    state = ServerState("test", spec, cpu_plan(spec))
    client = TestClient(make_app(state))
    for guess in ("", "1", "test", "é"):
        client.get(ACTIVITY_PATH, params={LEAVING: guess}).raise_for_status()
    assert not state.activity.going_to_sleep
    client.get(ACTIVITY_PATH, params={LEAVING: socket.gethostname()})
    assert state.activity.going_to_sleep
