"""Runs a server for as long as it is measured."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

import httpx2

HOST = "127.0.0.1"
MODEL_NAME = "bench"
_START_SECONDS = 180


class Failed(Exception):
    """The server did not start, did not answer a request, or answered it wrongly."""


@dataclass(frozen=True)
class Launch:
    command: Sequence[object]
    ready_path: str
    environment: Mapping[str, object] = field(default_factory=dict)


@dataclass(frozen=True)
class Running:
    url: str
    started_at: float


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(launch: Launch) -> Iterator[Running]:
    port = free_port()
    environment = os.environ | {name: str(value) for name, value in launch.environment.items()}
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        httpx2.Client(trust_env=False) as http,
    ):
        server = Running(f"http://{HOST}:{port}", time.perf_counter())
        process = subprocess.Popen(
            list(map(str, [*launch.command, "--host", HOST, "--port", port])),
            env=environment,
            stdout=log,
            stderr=log,
            start_new_session=True,  # so that its own children end with it
        )
        try:
            while not _answers(http, server.url + launch.ready_path):
                if (
                    process.poll() is not None
                    or time.perf_counter() - server.started_at > _START_SECONDS
                ):
                    log.seek(0)
                    raise Failed(f"the server did not start:\n{log.read()[-3000:]}")
                time.sleep(0.03)
            yield server
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _answers(http: httpx2.Client, url: str) -> bool:
    try:
        return http.get(url).is_success
    except httpx2.TransportError:
        return False
