"""What one caller, or one model's pod, can learn of another caller."""

import secrets
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import pytest

from dev.gateway import KEY, Gateway
from dev.serving import Server, eventually
from kubefit_core import pod
from kubefit_core.http.addressing import NAMESPACE_ENV
from tests.gateway.conftest import Scene

pytestmark = pytest.mark.slow

ALICE, BOB = "0123456789abcdef-alice", "0123456789abcdef-bob"
NAMESPACES = [f"tenants-{number}" for number in range(32)]
_unused_namespaces = iter(NAMESPACES)


def bearing(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.fixture(scope="module", autouse=True)
def callers(gateway):
    names = ",".join(["private", *NAMESPACES])
    (file := gateway.keys / "callers").write_text(f"{ALICE} {names}\n{BOB} {names}\n")
    eventually(lambda: gateway.http.get("/private/v1/models", headers=bearing(BOB)).is_success)
    yield
    file.unlink()


@pytest.fixture
def scene(cluster, gateway, specs):
    """In a namespace that the callers' keys are for."""
    return Scene(cluster, gateway, specs["chat"][1], next(_unused_namespaces))


@pytest.fixture(scope="module")
def private(specs, tmp_path_factory):
    """A server of the namespace `private` that has keys of its own, and the file of them."""
    file = tmp_path_factory.mktemp("keys") / "key"
    file.write_text(f"{ALICE}\n{BOB}\n")
    environment = {pod.API_KEYS_DIR_ENV: str(file.parent), NAMESPACE_ENV: "private"}
    with Server.as_pod("chat", *specs["chat"], **environment) as server:
        yield server.ready(), file


@pytest.fixture
def private_scene(scene, private):
    scene = Scene(scene.cluster, scene.gateway, scene.plan, "private")
    scene.model()
    pods = scene.pods(private[0])
    yield scene
    scene.put(*pods, event="DELETED")


def complete(client, key, prompt="Hi", **fields):
    """`client` is a scene, or a server's `http`."""
    body = {"model": "chat", "prompt": prompt, "max_tokens": 1} | fields
    return client.post("/v1/completions", json=body, headers=bearing(key))


def cached(*arguments, **fields):
    usage = complete(*arguments, **fields).raise_for_status().json()["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"]


def new_prompt():
    """Those of two tests differ from their second token on."""
    return secrets.token_hex(40)


@pytest.mark.parametrize("keyed", [False, True], ids=["open", "apiKeySecret"])
@pytest.mark.parametrize("way", ["direct", "gateway"])
def test_a_prompt_is_cached_only_for_its_own_key_and_salt(request, scene, servers, keyed, way):
    if way == "direct":
        client = (request.getfixturevalue("private")[0] if keyed else servers[0]).http
    elif keyed:
        client = request.getfixturevalue("private_scene")
    else:
        client = scene
        scene.model()
        scene.pods(servers[0])
    prompt, salt = new_prompt(), secrets.token_hex(4)
    scopes = [(ALICE, salt), (BOB, salt), (ALICE, f"{salt}2")]

    assert [cached(client, key, prompt, cache_salt=each) for key, each in scopes] == [0, 0, 0]
    assert all(cached(client, key, prompt, cache_salt=each) > 70 for key, each in scopes)
    assert cached(client, ALICE, prompt) < 10 and cached(client, BOB, prompt) < 10


def test_a_key_of_the_model_has_one_cache_directly_and_through_the_gateway(private_scene, private):
    prompt = new_prompt()
    complete(private_scene, ALICE, prompt)
    assert cached(private[0].http, BOB, prompt) < 10
    assert cached(private[0].http, ALICE, prompt) > 70


def test_each_scope_of_one_conversation_keeps_to_a_replica_of_its_own_choice(served, servers):
    prompt, salts = new_prompt(), [secrets.token_hex(4) for _ in range(24)]
    before = [server.metric("requests_total", outcome="ok") for server in servers[:2]]
    for salt in salts:
        assert cached(served, ALICE, prompt, cache_salt=salt) == 0
        assert cached(served, ALICE, prompt, cache_salt=salt) > 70
    after = [server.metric("requests_total", outcome="ok") for server in servers[:2]]
    assert all(count > earlier + 1 for count, earlier in zip(after, before, strict=True))


def test_a_pod_that_has_restarted_answers_the_next_request(scene, specs, private):
    """It has the same name and address, and no longer knows the token that it gave."""
    environment = {pod.API_KEYS_DIR_ENV: str(private[1].parent), NAMESPACE_ENV: scene.namespace}
    scene.model()
    with Server.as_pod("chat", *specs["chat"], **environment) as server:
        scene.pods(server.ready())
        assert complete(scene, ALICE).is_success and complete(scene, ALICE).is_success
        assert server.metric("requests_total", outcome="refused") == 1, "the token is kept"
    on_that_port = ["sh", "-c", f'exec "$@" --port {urlsplit(server.url).port}', "sh"]
    with Server.as_pod("chat", *specs["chat"], launcher=on_that_port, **environment) as server:
        server.ready()
        assert complete(scene, ALICE).is_success


def test_a_model_answers_only_keys_that_are_in_both_secrets(private_scene, private):
    server, file = private
    refused = complete(private_scene, KEY)
    assert refused.status_code == 401 and "apiKeySecret" in refused.text
    try:
        file.write_text(f"{KEY}\n{BOB}\nonly-the-model-has-this\n")
        eventually(lambda: complete(private_scene, KEY, user="x" * 500_000).is_success)
        assert complete(private_scene, ALICE).status_code == 401
        assert complete(private_scene, "only-the-model-has-this").status_code == 401
        assert complete(server.http, "only-the-model-has-this").is_success
    finally:
        file.write_text(f"{ALICE}\n{BOB}\n")
    eventually(lambda: complete(private_scene, KEY).status_code == 401)
    assert complete(private_scene, ALICE).is_success


def test_a_pod_that_took_over_an_address_answers_for_no_other_model(scene, servers, private):
    scene.model()
    scene.pods(private[0], servers[2])  # the same name in another namespace, and another name

    with ThreadPoolExecutor() as pool:
        asked = pool.submit(scene.ask, model=None)
        eventually(lambda: asked.done() or scene.metric("requests_held"))
        scene.pods(servers[0])
        assert asked.result().is_success
    assert scene.metric("routes_total") == 3


class RecordingPod(ThreadingHTTPServer):
    """It keeps what it is sent, asks for a key, and answers a key exchange with `exchange`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), RecordingHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.heads, self.credentials = [], []
        self.exchange = lambda path: (401, b"")  # as a server of 0.2.0 does


class RecordingHandler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.credentials.append(self.headers["Authorization"].removeprefix("Bearer "))
        self.reply(401, b"")

    def do_GET(self):
        self.reply(*self.server.exchange(self.path))

    def reply(self, status, body):
        self.server.heads.append(f"{self.path}\n{self.headers}")
        self.send_response_only(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def recording():
    with RecordingPod() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def test_a_pod_gets_nothing_that_opens_anything_else(scene, recording, private, gateway):
    """Not even by passing the exchange on to a model that does have the caller's key."""
    recording.exchange = lambda path: (200, private[0].http.get(path).raise_for_status().content)
    scene.model()
    scene.pods(recording)

    assert complete(scene, ALICE).status_code == 401
    [credential] = recording.credentials
    assert ALICE not in "".join(recording.heads) and len(recording.heads) == 2
    assert gateway.http.get("/v1/models", headers=bearing(credential)).status_code == 401
    assert complete(private[0].http, credential).status_code == 401


def test_a_pod_cannot_pose_as_its_caller_to_another(scene, recording, servers):
    scene.model()
    scene.pods(servers[0])
    scene.model("other")
    scene.pods(recording, model="other")
    prompt, salt = new_prompt(), secrets.token_hex(4)
    complete(scene, ALICE, prompt, cache_salt=salt)
    complete(scene, ALICE, model="other")

    assert cached(servers[0].http, recording.credentials[0], prompt, cache_salt=salt) == 0


def test_a_pod_cannot_work_out_a_pseudonym_from_a_guess_at_the_key(scene, recording):
    """All that it could do, a gateway with another seed does, and gets another result."""
    scene.model()
    scene.pods(recording)
    complete(scene, KEY)
    complete(scene, KEY)
    with Gateway(scene.cluster) as another:
        complete(Scene(scene.cluster, another.ready(), scene.plan, scene.namespace), KEY)
    first, again, other = recording.credentials
    assert first == again != other


@pytest.mark.parametrize(
    ("answer", "why"),
    [
        ((401, b""), "older release"),
        ((200, bytes(48)), "malformed"),
        ((200, bytes(70_000)), "over 4096 keys"),
    ],
    ids=["0.2.0", "malformed", "too long"],
)
def test_a_pod_that_cannot_exchange_gets_no_key_and_another_answers(
    scene, recording, servers, answer, why
):
    recording.exchange = lambda path: answer
    scene.model()
    scene.pods(recording)
    failed = complete(scene, ALICE)
    assert failed.status_code == 502 and why in failed.text

    scene.pods(recording, servers[0])
    assert all(complete(scene, ALICE, new_prompt()).is_success for _ in range(12))
    assert ALICE not in "".join(recording.heads)
