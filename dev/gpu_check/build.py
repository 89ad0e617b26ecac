"""Compiles the engine's libraries and llama-server in one build, so that both share kernels."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

from dev.gpu_check.kit import ROOT

_FLAGS = (
    "-DBUILD_SHARED_LIBS=ON",
    "-DCMAKE_BUILD_TYPE=Release",
    "-DCMAKE_BUILD_RPATH_USE_ORIGIN=ON",  # the libraries are moved after the build
    "-DLLAMA_USE_PREBUILT_UI=OFF",  # would be downloaded
    "-DLLAMA_BUILD_TESTS=OFF",
    "-DLLAMA_BUILD_EXAMPLES=OFF",
    "-DGGML_CPU_ALL_VARIANTS=OFF",  # a dozen CPU backends would double the time
)
_CUDA_FLAGS = ("-DGGML_CUDA=ON", "-DGGML_CUDA_NCCL=OFF", "-DCMAKE_CUDA_ARCHITECTURES=native")


def engine(kit: Path, cuda: bool) -> Path:
    """A folder with the package `llama_cpp`, whose `lib` also holds llama-server."""
    name = "cuda" if cuda else "cpu"
    folder, work = kit / f"engine-{name}", kit / f"build-{name}"
    libraries = folder / "llama_cpp/lib"
    if not (libraries / "llama-server").exists():
        print(f"==> Compiling the {name.upper()} engine and llama-server (once)", file=sys.stderr)
        cmake = kit / "packages/cmake/data/bin/cmake"
        flags = subprocess.check_output([ROOT / "dev/engine", "flags"], text=True).split()
        flags += [*_FLAGS, *(_CUDA_FLAGS if cuda else ())]
        jobs = f"-j{len(os.sched_getaffinity(0))}"
        source = kit / "source/vendor/llama.cpp"
        subprocess.run([cmake, "-S", source, "-B", work, *flags], check=True)
        subprocess.run([cmake, "--build", work, "--target", "llama-server", jobs], check=True)
        shutil.copytree(kit / "source/llama_cpp", libraries.parent, dirs_exist_ok=True)
        (work / "bin").rename(libraries)
    return folder
