"""Installs `llama_cpp.server` and Ollama. llama-server comes from `dev.llama_build`."""

from pathlib import Path

from dev.cache import ROOT, cached
from dev.llama_build import engine_id, engine_wheel, pip, run

_OLLAMA = "0.24.0"


def llama_cpp_python() -> Path:
    """A folder of packages: kubefit's engine wheel and what `llama_cpp.server` needs."""
    return cached(
        f"bench/{engine_id()}/llama-cpp-python",
        lambda folder: pip("install", "--target", folder, f"{engine_wheel()}[server]"),
    )


def ollama() -> Path:
    """conda-forge's build for the CPU. It has its own copy of llama.cpp."""
    package = f"ollama={_OLLAMA}=cpu*"
    folder = ROOT / f"bench/ollama-{_OLLAMA}"
    if not folder.exists():  # a conda environment cannot be moved into place
        run("micromamba", "create", "--yes", "--quiet", "-p", folder, "-c", "conda-forge", package)
    return folder / "bin/ollama"
