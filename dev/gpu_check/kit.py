"""What the check needs from the network: the engine's source, CMake and Python packages."""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
from importlib.metadata import version
from pathlib import Path

ROOT = Path(__file__).parents[2]
PARTS = ("core", "server", "cli")
MOST_PACKED_BYTES = 50 * 10**6

_FOLDER = ".gpu-check"
_NOT_FOR_SERVING = ("huggingface-hub", "kopf", "kubernetes", "llama-cpp-python", "obstore")
_TOOLS = ("cmake", "filelock", "gguf", "diskcache")  # the last is llama-cpp-python's
_UNUSED = (
    *(
        f"source/vendor/llama.cpp/{name}"
        for name in ("models", "docs", "media", "benches", "tests")
    ),
    *("source/**/.git", "packages/cmake/data/doc", "packages/cmake/data/share/*/Help"),
    *(f"packages/cmake/data/bin/{name}" for name in ("ccmake", "cpack", "ctest")),
    "packages/numpy/**/tests",
)


def gather() -> Path:
    """From the unpacked archive that this is part of, else downloaded once."""
    if (ROOT / _FOLDER).exists():
        return ROOT / _FOLDER
    from dev.cache import cached

    name = f"gpu-check/{version('llama-cpp-python')}-{sys.implementation.cache_tag}"
    return cached(name, lambda folder: _download(folder.parent, None).rename(folder))


def pack(archive: Path, python: str | None) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = _download(Path(scratch), python)
        print("==> Compressing", file=sys.stderr)
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(folder, f"kubefit/{_FOLDER}")
            for part in (*PARTS, "dev", "bench"):
                tar.add(ROOT / part, f"kubefit/{part}", filter=_without_bytecode)
    size = archive.stat().st_size
    if size > MOST_PACKED_BYTES:
        sys.exit(f"error: {archive} is {size / 1e6:.0f} MB, over the 50 MB that it is to stay in")
    print(f"{archive}: {size / 1e6:.0f} MB. Unpack it, and in kubefit/: python3 -m dev.gpu_check")


def _without_bytecode(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
    return None if entry.name.endswith("__pycache__") else entry


def _download(scratch: Path, python: str | None) -> Path:
    print("==> Fetching the engine's source, CMake and Python packages", file=sys.stderr)
    folder = scratch / "kit"
    wanted = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    named = {re.split(r"[^\w-]", requirement)[0]: requirement for requirement in wanted}
    _pip(
        *("install", "--target", folder / "packages", "--no-compile", "--only-binary", ":all:"),
        *(("--python-version", python) if python else ("--constraint", ROOT / "constraints.txt")),
        *(each for name, each in named.items() if name not in _NOT_FOR_SERVING),
        *_TOOLS,
    )
    engine = named["llama-cpp-python"]
    _pip("download", "--no-deps", "--no-binary", "llama-cpp-python", "--dest", scratch, engine)
    (folder / "source").mkdir()
    unpack = ["tar", "--extract", "--strip-components=1", "--directory", folder / "source"]
    subprocess.run([*map(str, unpack), "--file", next(scratch.glob("*.tar.gz"))], check=True)
    for path in [path for pattern in _UNUSED for path in folder.glob(pattern)]:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)
    return folder


def _pip(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *arguments], check=True)
