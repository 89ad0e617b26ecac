"""How each server is started on a GPU: at its defaults, and with the flags that suit it best."""

import os
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import llama_cpp

from bench.running import HOST, MODEL_NAME, Launch

MOST_CLIENTS = 64
LONGEST_REQUEST = 6400

Starter = Callable[[Path, int], Launch]


def kubefit(model: Path, port: int, *flags: object) -> Launch:
    command = [sys.executable, "-m", "kubefit_cli", "serve", model, "--name", MODEL_NAME]
    return Launch([*command, "--port", port, *flags], "/readyz")


def llama_server(model: Path, port: int, *flags: object) -> Launch:
    """The program that `LLAMA_SERVER` names, on the engine's own CUDA backend."""
    backend = Path(llama_cpp.__file__).with_name("lib") / "libggml-cuda.so"
    command = [os.environ["LLAMA_SERVER"], "--model", model, "--host", HOST, "--port", port]
    return Launch([*command, *flags], "/health", environment={"GGML_BACKEND_PATH": backend})


def _with_flags(start: Callable[..., Launch], flags: str) -> Starter:
    return lambda model, port: start(model, port, *flags.split())


_tuned = partial(_with_flags, llama_server)
_MANY = f"--parallel {MOST_CLIENTS} --backend-sampling --ubatch-size 2048 --cache-ram 0"

OURS, THEIR_DEFAULTS = "kubefit", "llama-server"
GENERATING: dict[str, Starter] = {
    OURS: kubefit,
    "kubefit, concurrency 64": _with_flags(kubefit, f"--concurrency {MOST_CLIENTS}"),
    THEIR_DEFAULTS: llama_server,
    "llama-server, a cache for each slot": _tuned(
        f"{_MANY} --no-kv-unified --ctx-size {MOST_CLIENTS * LONGEST_REQUEST}"
    ),
    "llama-server, one cache": _tuned(f"{_MANY} --kv-unified --ctx-size 262144"),
}
EMBEDDING: dict[str, Starter] = {
    OURS: kubefit,
    THEIR_DEFAULTS: _tuned("--embeddings"),
    "llama-server, 32 slots": _tuned(
        "--embeddings --parallel 32 --ctx-size 16384 --batch-size 4096 --ubatch-size 4096"
    ),
}
