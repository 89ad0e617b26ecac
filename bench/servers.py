"""How each server is started: with the same model, threads and cache, at its defaults or tuned."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import ollama as ollama_client

from bench import peers
from bench.running import HOST, MODEL_NAME, Launch, free_port, running
from dev import llama_build
from dev.cache import cached


@dataclass(frozen=True)
class Settings:
    model: Path
    clients: int
    context: int
    """The longest request, in tokens."""
    cache: int
    """Tokens of KV cache, which a server may divide among slots."""
    embeds: bool = False
    hints: tuple[str, ...] = ()
    """The flags that suit llama-server best on this workload, beyond its number of slots."""

    @property
    def slots(self) -> int:
        """As many as there are clients, if each can hold the longest request."""
        return min(self.clients, self.cache // self.context)


def kubefit(settings: Settings, threads: int, port: int, tuned: bool) -> Launch | None:
    if tuned and (settings.clients <= 8 or settings.embeds):
        return None
    command = [Path(sys.executable).with_name("kubefit"), "serve", settings.model]
    command += ["--name", MODEL_NAME, "--port", port, "--placement", "cpu", "--cpu", threads]
    command += ["--context", settings.context, "--cache-tokens", settings.cache]
    command += ["--concurrency", settings.clients] if tuned else []
    # An installed package has its bytecode, and a checkout must be allowed to write it.
    return Launch(command, "/readyz", environment={"PYTHONDONTWRITEBYTECODE": ""}, most_choices=8)


def llama_server(settings: Settings, threads: int, port: int, tuned: bool) -> Launch:
    command = [
        llama_build.llama_server(),
        "--model",
        settings.model,
        "--host",
        HOST,
        "--port",
        port,
    ]
    command += ["--threads", threads, "--threads-batch", threads, "--ctx-size", settings.cache]
    command += ["--embeddings"] if settings.embeds else []
    command += ["--parallel", settings.slots, *settings.hints] if tuned else []
    return Launch(command, "/health", most_choices=settings.slots if tuned else 4)


def ollama(settings: Settings, threads: int, port: int, tuned: bool) -> Launch:
    def launch(home: Path, port: int, slots: int) -> Launch:
        environment = {
            "HOME": home,
            "OLLAMA_HOST": f"{HOST}:{port}",
            "OLLAMA_NO_CLOUD": 1,
            "OLLAMA_CONTEXT_LENGTH": settings.cache // slots,
        }
        if tuned:
            environment |= {"OLLAMA_NUM_PARALLEL": slots, "OLLAMA_FLASH_ATTENTION": 1}
        return Launch([peers.ollama(), "serve"], "/api/version", environment=environment)

    def create(home: Path) -> None:
        home.mkdir()
        with running(launch(home, port := free_port(), 1), port) as server:
            client = ollama_client.Client(server.url)
            files = {settings.model.name: client.create_blob(settings.model)}
            parameters = {"num_thread": threads, "repeat_penalty": 1}
            client.create(MODEL_NAME, files=files, parameters=parameters)

    home = cached(f"bench/ollama-homes/{settings.model.stem}-{threads}", create)
    return launch(home, port, settings.slots if tuned else 1)


def llama_cpp_server(settings: Settings, threads: int, port: int, tuned: bool) -> Launch:
    command = [sys.executable, "-S", "-m", "llama_cpp.server", "--model", settings.model]
    command += [
        "--host",
        HOST,
        "--port",
        port,
        "--n_ctx",
        min(settings.cache, 2 * settings.context),
    ]
    command += ["--n_threads", threads, "--n_threads_batch", threads, "--verbose", False]
    # Else each new request cuts the running one short.
    command += ["--interrupt_requests", False, "--embedding", settings.embeds]
    command += ["--flash_attn", True, "--logits_all", False] if tuned else []
    packages = peers.llama_cpp_python()
    return Launch(
        command,
        "/v1/models",
        folder=packages / "llama_cpp/lib",  # llama.cpp looks for its backends here
        environment={"PYTHONPATH": packages},
        schema_type="json_object",
    )


Server = Callable[[Settings, int, int, bool], Launch | None]
SERVERS: dict[str, Server] = {
    "kubefit": kubefit,
    "llama-server": llama_server,
    "Ollama": ollama,
    "llama_cpp.server": llama_cpp_server,
}
