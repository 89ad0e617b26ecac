"""Runs parts of the check, and adds each finding to a file as it is made.

python -m dev.gpu_check.run FIGURES PART…
"""

import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from bench.gpu import compare
from dev.gpu_check import answers, memory, nvml
from dev.gpu_check.findings import Check, Finding


def _speed(model: str, folder: Path) -> Iterator[Check]:
    lines = compare.run(model, folder, between_servers=nvml.wait_until_idle)
    yield f"speed of {model}", (Finding(*line) for line in lines)


_PARTS: dict[str, Callable[[Path], Iterator[Check]]] = {
    "answers": answers.checks,
    "memory": memory.checks,
    "speed-dense": partial(_speed, "llama-8b"),
    "speed-mixture": partial(_speed, "qwen-30b-moe"),
    "speed-hybrid": partial(_speed, "qwen-9b-hybrid"),
    "speed-embedder": partial(_speed, "embedder"),
}


def _survived(findings: Iterator[Finding]) -> Iterator[Finding]:
    """One broken check should not cost the rest of a rare visit to a card."""
    try:
        yield from findings
    except Exception:
        yield Finding(False, traceback.format_exc(limit=-3))


def main(figures: str, *parts: str) -> int:
    def record(line: str) -> None:
        print(line, flush=True)
        with Path(figures).open("a") as file:
            print(line, file=file)

    failures = 0
    for part in parts:
        began = time.monotonic()
        record(f"\n# {part}, on {nvml.machine()}")
        with tempfile.TemporaryDirectory() as folder:
            for title, findings in _PARTS[part](Path(folder)):
                record(f"\n{title} (at {time.monotonic() - began:.0f} s)")
                for passed, text in _survived(findings):
                    failures += not passed
                    record(f"  {'ok    ' if passed else 'FAILED'} {text}")
        record(f"\n{part} took {time.monotonic() - began:.0f} s.")
    record(f"{failures} checks failed." if failures else "All checks passed.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
