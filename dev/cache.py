"""The folder where contributors' tools keep what is slow to make."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock

ROOT = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubefit"


def cached(name: str, make: Callable[[Path], object]) -> Path:
    """The file or folder `name`, which `make` writes the first time. Never a half-made one."""
    path = ROOT / name
    path.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(path.with_name(f".{path.name}.lock")):
        if not path.exists():
            with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
                draft = Path(scratch) / path.name
                make(draft)
                draft.rename(path)
    return path
