"""Connections that have no request in hand. The server and the gateway bound them alike."""

import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.client import HTTPResponse
from urllib.parse import urlsplit

import httpx2
import psutil
import pytest

from dev.serving import eventually
from kubefit_core.http.listening import allow_many_sockets
from kubefit_core.units import MIB

pytestmark = pytest.mark.slow

PROBE = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
CHUNKED = b'11\r\n{"model":"ghost"}\r\n0\r\n\r\n'


@pytest.fixture
def connect():
    allow_many_sockets()
    with ExitStack() as stack:

        def connected(url, sending):
            address = "127.0.0.1", urlsplit(url).port
            client = stack.enter_context(socket.create_connection(address, 60))
            client.sendall(sending)
            return client

        yield connected


@pytest.fixture(params=["gateway", "metrics", "server"])
def url(request, gateway, servers):
    metrics = gateway.logged(r"Metrics on (\S+)")[1]
    return {"gateway": gateway.url, "metrics": metrics, "server": servers[0].url}[request.param]


def answer(client):
    with HTTPResponse(client) as response:
        response.begin()
        return response.status, response.read().decode()


def test_idle_connections_make_way_for_probes_and_requests_keep_theirs(scene, servers, connect):
    scene.model(reason="Starting")
    url = scene.gateway.url
    with ThreadPoolExecutor() as pool:
        held = pool.submit(scene.ask)
        eventually(lambda: scene.metric("requests_held"))
        try:
            answer(oldest := connect(url, PROBE))
            for _ in range(2048):
                answer(newest := connect(url, PROBE))
            assert oldest.recv(1) == b""
            assert answer(connect(url, PROBE))[0] == 200
            newest.sendall(PROBE)
            assert answer(newest)[0] == 200
        finally:
            scene.pods(servers[0])
        assert held.result().is_success


def test_clients_that_all_connect_before_any_sends_are_all_answered(gateway, connect):
    clients = [connect(gateway.url, b"") for _ in range(2100)]
    assert answer(connect(gateway.url, PROBE))[0] == 200
    for client in clients:
        client.sendall(PROBE)
        assert answer(client)[0] == 200


def test_the_oldest_half_sent_request_is_refused(url, connect):
    oldest = connect(url, PROBE[:-2])
    assert httpx2.get(f"{url}/healthz", timeout=60, trust_env=False).is_success  # so it was read
    *_, newest = [connect(url, PROBE[:-2]) for _ in range(128)]

    status, why = answer(oldest)

    assert (status, "128 connections" in why) == (408, True)
    assert answer(connect(url, PROBE))[0] == 200
    newest.sendall(b"\r\n")
    assert answer(newest)[0] == 200


def test_requests_cannot_pile_up_on_one_connection(gateway, connect):
    status, why = answer(connect(gateway.url, PROBE * 20))
    assert (status, "8 requests" in why) == (400, True)


def test_an_idle_connection_keeps_nothing_of_its_last_request(servers, connect):
    head = f"POST /absent HTTP/1.1\r\nHost: a\r\nContent-Length: {8 * MIB}"
    refused = f"{head}\r\n\r\n".encode() + bytes(8 * MIB)
    front = psutil.Process(servers[0].process.pid)
    before = front.memory_info().rss

    assert {answer(connect(servers[0].url, refused))[0] for _ in range(24)} == {404}

    assert front.memory_info().rss - before < 96 * MIB, "half of what was sent"


@pytest.mark.parametrize("options", ["Upgrade, HTTP2-Settings", "upgrade, close"])
@pytest.mark.parametrize(
    ("framing", "body"),
    [("Content-Length: 17", b'{"model":"ghost"}'), ("Transfer-Encoding: chunked", CHUNKED)],
)
@pytest.mark.parametrize("together", [17, 0], ids=["at once", "body later"])
def test_an_offer_of_http2_is_passed_over(servers, connect, options, framing, body, together):
    """Java's client makes one with each request that is not over TLS."""
    offer = f"Connection: {options}\r\nHTTP2-Settings: AAEAAEAA\r\nUpgrade: h2c"
    head = f"POST /api/show HTTP/1.1\r\nHost: a\r\n{offer}\r\n{framing}\r\n\r\n".encode()
    client = connect(servers[0].url, head + body[:together])
    assert answer(connect(servers[0].url, PROBE))[0] == 200  # so that much was read
    client.sendall(body[together:])

    status, why = answer(client)

    assert (status, "ghost" in why) == (404, True)
    if "close" not in options:
        client.sendall(PROBE)
        assert answer(client)[0] == 200


def test_a_tunnel_is_refused(gateway, connect):
    status, why = answer(connect(gateway.url, b"CONNECT a:1 HTTP/1.1\r\nHost: a\r\n\r\n"))
    assert (status, "CONNECT" in why) == (400, True)
