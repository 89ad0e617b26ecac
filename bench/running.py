"""Runs a server for the length of one measurement."""

import os
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx2

HOST = "127.0.0.1"
MODEL_NAME = "bench"
_START_SECONDS = 180


@dataclass(frozen=True)
class Launch:
    command: Sequence[object]
    ready_path: str
    folder: Path | None = None
    environment: Mapping[str, object] = field(default_factory=dict)
    most_choices: int = 1
    """The largest `n` that it takes."""
    schema_type: str = "json_schema"
    """The `response_format` under which it takes a JSON Schema."""


@dataclass(frozen=True)
class Running:
    launch: Launch
    url: str
    started_at: float


def free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


@contextmanager
def running(launch: Launch, port: int) -> Iterator[Running]:
    environment = os.environ | {name: str(value) for name, value in launch.environment.items()}
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        httpx2.Client(trust_env=False) as http,
    ):
        server = Running(launch, f"http://{HOST}:{port}", time.perf_counter())
        process = subprocess.Popen(
            list(map(str, launch.command)),
            cwd=launch.folder,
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
                    raise RuntimeError(f"The server did not start:\n{log.read()[-3000:]}")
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
