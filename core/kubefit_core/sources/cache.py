"""Downloads, kept under what they were pinned to. A file takes its name only once it is whole."""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from kubefit_core.plan import ModelFile
from kubefit_core.pod import CACHE_DIR_ENV
from kubefit_core.sources import web
from kubefit_core.sources.naming import SourceError, file_name
from kubefit_core.units import MIB, format_bytes

# Dirty pages count against a pod's memory limit and cannot be reclaimed until they are written.
_MOST_DIRTY_BYTES = 16 * MIB


def fetch(files: Sequence[ModelFile], progress: Callable[[int, int], None]) -> Path:
    pins = "\n".join(file.sha256 or file.to_json() for file in files)
    folder = _root() / hashlib.sha256(pins.encode()).hexdigest()[:32]
    paths = {file: folder / _stored_name(file) for file in files}
    total = sum(file.size for file in files)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with (folder / ".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            missing = [file for file in files if not paths[file].exists()]
            done = total - sum(file.size for file in missing)
            _check_room(folder, total - done)
            progress(done, total)
            for file in missing:
                for count in _download(file, paths[file]):
                    done += count
                    progress(done, total)
    except OSError as error:
        raise SourceError(
            f"cannot store the model in {folder}: {error.strerror}; "
            f"set {CACHE_DIR_ENV} to a writable folder with {format_bytes(total)} free"
        ) from error
    return paths[files[0]]


def _root() -> Path:
    if stated := os.environ.get(CACHE_DIR_ENV):
        return Path(stated)
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "kubefit" / "models"


def _stored_name(file: ModelFile) -> str:
    name = file_name(file)
    return name if name.endswith(".gguf") else "model.gguf"


def _check_room(folder: Path, needed: int) -> None:
    for leftover in folder.glob("*.partial"):
        leftover.unlink()
    if needed > (free := shutil.disk_usage(folder).free):
        raise SourceError(
            f"the model needs {format_bytes(needed)} of disk and {folder} has "
            f"{format_bytes(free)} free; make room, or set {CACHE_DIR_ENV} to another disk"
        )


def _download(file: ModelFile, path: Path) -> Iterator[int]:
    """Yields the size of each piece as it is written."""
    partial, digest, flushed = path.with_suffix(".partial"), hashlib.sha256(), 0
    try:
        with web.connect() as client, web.get(client, file) as body, partial.open("wb") as out:
            for chunk in body.iter_bytes(MIB):
                digest.update(chunk)
                out.write(chunk)
                if out.tell() > file.size:
                    break
                if out.tell() - flushed >= _MOST_DIRTY_BYTES or out.tell() == file.size:
                    out.flush()
                    os.fdatasync(out.fileno())
                    os.posix_fadvise(out.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    flushed = out.tell()
                yield len(chunk)
        size, sha256 = partial.stat().st_size, digest.hexdigest()
        if size != file.size or file.sha256 not in (None, sha256):
            raise SourceError(
                f"{web.shown(file.url)} gave {size:,} bytes with SHA-256 {sha256}, not the planned "
                f"{file.size:,} with {file.sha256 or 'any'}; try again, or plan again if it changed"
            )
        partial.rename(path)
    finally:
        partial.unlink(missing_ok=True)
