"""`python -m bench.download`: `kubefit download` against curl, from a server on loopback."""

import argparse
import hashlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from dev import faulty
from kubefit_core.pod import CACHE_DIR_ENV
from kubefit_core.units import MIB

THROTTLE = 10_000_000  # bytes a second, on each connection
_ROUNDS = 3


def _model(folder: Path, size: int) -> tuple[str, str]:
    """Sparse, so that the server reads no disk. Gives its name and SHA-256."""
    with (folder / f"{size}.gguf").open("w+b") as file:
        file.write(b"GGUF")
        file.truncate(size)
        file.seek(0)
        return f"{size}.gguf", hashlib.file_digest(file, "sha256").hexdigest()


def _run(command: list[str], folder: Path, sha256: str) -> tuple[float, int]:
    """Seconds, and the most memory that it and its children held together."""
    with tempfile.TemporaryDirectory(dir=folder) as empty:
        quiet, environment = subprocess.DEVNULL, os.environ | {CACHE_DIR_ENV: empty}
        began, peak = time.perf_counter(), 0
        process = psutil.Popen(command, cwd=empty, env=environment, stdout=quiet, stderr=quiet)
        while process.poll() is None:
            with suppress(psutil.Error):
                family = process, *process.children()
                peak = max(peak, sum(each.memory_info().rss for each in family))
                process.wait(0.5)  # its timeout is one of those errors
        if process.returncode:
            raise SystemExit(f"this failed: {' '.join(command)}")
        seconds = time.perf_counter() - began
        if _received(Path(empty)) != sha256:
            raise SystemExit(f"this gave the wrong bytes: {' '.join(command)}")
        return seconds, peak


def _received(folder: Path) -> str:
    """The SHA-256 of what a command downloaded: it has left either the file or the sum."""
    if (folder / "sum").exists():
        return (folder / "sum").read_text().split()[0]
    with max(folder.rglob("*"), key=lambda path: path.stat().st_size).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _ours(url: str, sha256: str) -> list[str]:
    return [sys.executable, "-m", "kubefit_cli", "download", url, "--sha256", sha256]


def _compare(title: str, url: str, folder: Path, size: int, curl: str, rounds: int) -> None:
    name, sha256 = _model(folder, size)
    commands = _ours(f"{url}/{name}", sha256), ["sh", "-c", curl.format(f"{url}/{name}")]
    times = [[_run(command, folder, sha256)[0] for command in commands] for _ in range(rounds)]
    ours, theirs = (size / statistics.median(column) / 1e6 for column in zip(*times, strict=True))
    print(f"| {title} | {ours:.0f} MB/s | {theirs:.0f} MB/s | {ours / theirs:.2f}× |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--large", type=float, default=10, help="GB, for the memory figure")
    large = int(parser.parse_args().large * 1e9)
    with tempfile.TemporaryDirectory() as scratch, faulty.serving(Path(scratch)) as server:
        folder = Path(scratch)
        print("| Case | kubefit | curl | Ratio |\n|---|---|---|---|")
        server.bytes_per_second = THROTTLE
        curl = "curl -fsS {} -o model.gguf"
        _compare("200 MB, 10 MB/s a connection", server.url, folder, 200_000_000, curl, 1)
        server.bytes_per_second = None
        curl, title = (
            "curl -fsS {} | sha256sum >sum",
            "2 GB, unthrottled; curl piped to `sha256sum`",
        )
        _compare(title, server.url, folder, 2_000_000_000, curl, _ROUNDS)
        name, sha256 = _model(folder, large)
        seconds, peak = _run(_ours(f"{server.url}/{name}", sha256), folder, sha256)
        print(f"| Memory for {large / 1e9:g} GB, in {seconds:.0f} s | {peak / MIB:.0f} MiB | | |")


if __name__ == "__main__":
    main()
