"""Keys, and the namespaces that they are for."""

import socket
from urllib.parse import urlsplit

import pytest

from dev.gateway import KEY
from dev.serving import eventually

SECRET, OTHER = "0123456789abcdef", "fedcba9876543210"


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


def listing(gateway, key, namespace):
    return gateway.http.get(f"/{namespace}/v1/models", headers=bearing(key))


@pytest.fixture
def file(gateway):
    """A value of the Secret, which begins with `SECRET` as a key for the namespace `mine`."""
    (file := gateway.keys / "team").write_text(f"{SECRET} mine")
    eventually(lambda: listing(gateway, SECRET, "mine").is_success)
    yield file
    file.unlink()
    eventually(lambda: gateway.metric("keys") == 1 and not gateway.metric("keys_disabled"))
    assert listing(gateway, SECRET, "mine").status_code == 401
    assert SECRET not in gateway.log


@pytest.mark.slow
def test_a_new_key_opens_only_its_namespace_with_no_restart(scene, gateway, file):
    scene.model()
    theirs, absent = listing(gateway, SECRET, scene.namespace), listing(gateway, SECRET, "absent")
    assert theirs.status_code == absent.status_code == 403
    assert "mine" not in theirs.text, "what follows a key may be a second key"
    assert theirs.text == absent.text.replace("absent", scene.namespace)


@pytest.mark.slow
def test_a_namespace_on_the_line_after_its_key_opens_nothing(gateway, file):
    file.write_text(f"{SECRET}\nml-platform-2026-prod\n{OTHER} mine\n")
    eventually(lambda: listing(gateway, OTHER, "mine").is_success)

    assert listing(gateway, SECRET, "theirs").status_code == 401
    assert listing(gateway, "ml-platform-2026-prod", "theirs").status_code == 401
    gateway.logged("Line 1 of 'team' is disabled. It names no namespace")
    eventually(lambda: gateway.metric("keys_disabled") == 2)


@pytest.mark.slow
def test_a_bad_line_locks_out_no_other_key(gateway, file):
    file.write_text(f"{SECRET}:mine\n{OTHER} mine\n")
    gateway.logged("Line 1 of 'team' .*must begin with a key")

    assert listing(gateway, OTHER, "mine").is_success
    assert listing(gateway, KEY, "theirs").is_success
    assert listing(gateway, SECRET, "mine").status_code == 401
