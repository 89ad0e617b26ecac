"""Keys, and the namespaces that they are for."""

import socket
from urllib.parse import urlsplit

import pytest

from dev.gateway import KEY
from dev.serving import eventually

SECRET = "0123456789abcdef"


def bearing(key):
    return {"Authorization": f"Bearer {key}"}


@pytest.mark.slow
@pytest.mark.parametrize("header", ["", "Bearer", f"Bearer {KEY}x", f"Basic {KEY}"])
def test_without_a_key_nothing_is_listed_or_woken(scene, header):
    scene.model(reason="Sleeping", autoscale={})
    headers = {"Authorization": header}

    for path in ("/v1/models", "/v1/models/chat", "/api/tags", "/api/ps", "/api/version"):
        assert scene.get(path, headers=headers).status_code == 401
    assert scene.post("/api/generate", json={"model": "chat"}, headers=headers).status_code == 401
    assert not scene.wanted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("rest", "status"),
    [
        (b"Content-Length: 100\r\n\r\n", b"401"),
        (b"Cookie: " + b"x" * 65536, b"400"),
        (b"A: b\r\n" * 200, b"400"),
    ],
    ids=["before the body", "before the end of an endless header", "or of countless ones"],
)
def test_the_refusal_comes_early(gateway, rest, status):
    with socket.create_connection(("127.0.0.1", urlsplit(gateway.url).port), 30) as client:
        client.sendall(b"POST /api/chat HTTP/1.1\r\nHost: a\r\n" + rest)
        assert client.recv(12) == b"HTTP/1.1 " + status


@pytest.mark.slow
def test_keys_change_with_no_restart_and_a_bad_line_disables_only_itself(scene, gateway):
    scene.model()
    file = gateway.keys / "team"

    def listing(namespace):
        return gateway.http.get(f"/{namespace}/v1/models", headers=bearing(SECRET))

    try:
        file.write_text(f"{SECRET} mine")
        eventually(lambda: listing("mine").is_success)
        theirs, absent = listing(scene.namespace), listing("absent")
        assert theirs.status_code == absent.status_code == 403
        assert "mine" not in theirs.text, "what follows a key may be a second key"
        assert theirs.text == absent.text.replace("absent", scene.namespace)

        file.write_text(f"{SECRET}\nml-platform-2026-prod\n")
        gateway.logged("Line 1 of 'team' is disabled. It names no namespace")
        eventually(lambda: gateway.metric("keys_disabled") == 2)
        assert listing("mine").status_code == listing(scene.namespace).status_code == 401
        assert scene.get("/v1/models", headers=bearing("ml-platform-2026-prod")).status_code == 401
        assert scene.get("/v1/models").is_success
        assert SECRET not in gateway.log
    finally:
        file.unlink()
    eventually(lambda: gateway.metric("keys_disabled") == 0)
    assert listing("mine").status_code == 401
