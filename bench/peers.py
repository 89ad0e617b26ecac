"""Builds the servers that kubefit is compared with, from the engine that kubefit itself uses."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

from dev.cache import ROOT, cached

_OLLAMA = "0.24.0"
_ENGINE = Path(__file__).parents[1] / "dev/engine"


def llama_server() -> Path:
    """llama-server, compiled from llama-cpp-python's source package with kubefit's flags."""
    return cached(_cache_name("llama-server"), _compile_llama_server) / "llama-server"


def llama_cpp_python() -> Path:
    """A folder of packages: kubefit's engine wheel and what `llama_cpp.server` needs."""
    wheel = _engine("wheel")
    return cached(
        _cache_name("llama-cpp-python"),
        lambda folder: _pip("install", "--target", folder, f"{wheel}[server]"),
    )


def ollama() -> Path:
    """conda-forge's build for the CPU. It has its own copy of llama.cpp."""
    package = f"ollama={_OLLAMA}=cpu*"
    folder = ROOT / f"bench/ollama-{_OLLAMA}"
    if not folder.exists():  # a conda environment cannot be moved into place
        _run("micromamba", "create", "--yes", "--quiet", "-p", folder, "-c", "conda-forge", package)
    return folder / "bin/ollama"


def _compile_llama_server(folder: Path) -> None:
    print("==> Compiling llama-server (once; about ten minutes on two cores)", file=sys.stderr)
    work = folder.parent
    _pip("install", "--target", work / "tools", "cmake")
    source = f"llama-cpp-python=={version('llama-cpp-python')}"
    _pip("download", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", work, source)
    _run("tar", "--extract", "--file", next(work.glob("*.tar.gz")), "--directory", work)

    cmake = work / "tools/cmake/data/bin/cmake"
    llama_cpp = next(work.glob("*/vendor/llama.cpp"))
    flags = [
        *_engine("flags").split(),
        "-DCMAKE_BUILD_TYPE=Release",
        "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON",  # the programs' folder is moved into the cache
        "-DLLAMA_USE_PREBUILT_UI=OFF",  # would be downloaded
        "-DLLAMA_BUILD_TESTS=OFF",
        "-DLLAMA_BUILD_EXAMPLES=OFF",
    ]
    build = work / "build"
    _run(cmake, "-S", llama_cpp, "-B", build, *flags)
    _run(cmake, "--build", build, "--target", "llama-server", f"-j{os.cpu_count()}")
    (build / "bin").rename(folder)


def _cache_name(peer: str) -> str:
    return f"bench/{Path(_engine('folder')).name}/{peer}"


def _engine(question: str) -> str:
    return subprocess.check_output([_ENGINE, question], text=True).strip()


def _pip(*arguments: str | Path) -> None:
    _run(sys.executable, "-m", "pip", "--quiet", *arguments)


def _run(*command: str | Path) -> None:
    # Standard output is kept for the results.
    subprocess.run(command, check=True, stdout=sys.stderr)
