"""How each server is started, with the same model, threads and context."""

import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import httpx2

from bench import peers

HOST = "127.0.0.1"
MODEL_NAME = "bench"
_START_SECONDS = 120


@dataclass(frozen=True)
class Settings:
    model: Path
    threads: int
    concurrency: int
    context: int
    """Tokens for each request; servers that batch get `concurrency` times as many."""


@dataclass(frozen=True)
class Launch:
    program: list[str | Path]
    options: Mapping[str, object]
    ready_path: str
    folder: Path | None = None
    environment: Mapping[str, object] = field(default_factory=dict)


Server = Callable[[Settings, int], Launch]


def kubefit(settings: Settings, port: int) -> Launch:
    options = {
        "name": MODEL_NAME,
        "host": HOST,
        "port": port,
        "placement": "cpu",
        "cpu": settings.threads,
        "concurrency": settings.concurrency,
        "context": settings.context,
        "cache-tokens": settings.context * settings.concurrency,
    }
    program = Path(sys.executable).with_name("kubefit")
    return Launch([program, "serve", settings.model], options, "/readyz")


def llama_server(settings: Settings, port: int) -> Launch:
    options = {
        "model": settings.model,
        "alias": MODEL_NAME,
        "host": HOST,
        "port": port,
        "gpu-layers": 0,
        "threads": settings.threads,
        "threads-batch": settings.threads,
        "parallel": settings.concurrency,
        "ctx-size": settings.context * settings.concurrency,
    }
    return Launch([peers.llama_server()], options, "/health")


def llama_cpp_server(settings: Settings, port: int) -> Launch:
    options = {
        "model": settings.model,
        "model_alias": MODEL_NAME,
        "host": HOST,
        "port": port,
        "n_threads": settings.threads,
        "n_threads_batch": settings.threads,
        "n_ctx": settings.context,
        "flash_attn": True,  # the others' default
        "interrupt_requests": False,  # else each new request cuts the running one short
        "verbose": False,
    }
    packages = peers.llama_cpp_python()
    return Launch(
        [sys.executable, "-S", "-m", "llama_cpp.server"],
        options,
        "/v1/models",
        folder=packages / "llama_cpp/lib",  # llama.cpp looks for its backends here
        environment={"PYTHONPATH": packages},
    )


# The first is the one that the others are compared with.
SERVERS: dict[str, Server] = {
    "kubefit": kubefit,
    "llama-server": llama_server,
    "llama_cpp.server": llama_cpp_server,
}


@contextmanager
def running(server: Server, settings: Settings) -> Iterator[str]:
    """Starts the server and gives its URL once it is ready."""
    port = _free_port()
    launch = server(settings, port)
    url = f"http://{HOST}:{port}"
    command = ["env", *(f"{k}={v}" for k, v in launch.environment.items()), *launch.program]
    for name, value in launch.options.items():
        command += [f"--{name}", str(value)]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, cwd=launch.folder, stdout=log, stderr=log) as process,
    ):
        try:
            _await_ready(process, url + launch.ready_path)
            yield url
        except Exception as error:
            log.seek(0)
            error.add_note(f"The server's log ends:\n{log.read()[-3000:]}")
            raise
        finally:
            process.terminate()


def _free_port() -> int:
    with socket.create_server((HOST, 0)) as probe:
        return int(probe.getsockname()[1])


def _await_ready(process: subprocess.Popen[bytes], url: str) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(httpx2.TransportError):
            if httpx2.get(url, trust_env=False).is_success:
                return
        time.sleep(0.2)
    raise RuntimeError(f"{url} did not become ready")
