"""A file being downloaded. It takes its final name only once every byte has been checked.

The bytes go to NAME.partial, and NAME.saved says how many of the first are checked and on disk. A
download that is killed resumes from there.
"""

import hashlib
import os
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from kubefit_core.files import ModelFile
from kubefit_core.sources.cache import PARTIAL, SAVED, SEAL, saved_bytes
from kubefit_core.sources.naming import SourceError, shown
from kubefit_core.units import MIB

# Dirty pages count against a pod's memory limit and cannot be reclaimed until they are written.
# This many bytes may be on their way to the disk, and as many waiting to go.
_DIRTY_BYTES = 16 * MIB
_SAVE_SECONDS = 0.5  # on a slow link, so that a kill loses little


class PartialFile:
    """Any thread may write anywhere. One thread hashes the bytes, in order, from the disk."""

    def __init__(self, file: ModelFile, path: Path) -> None:
        self._file, self._path = file, path
        self._data, self._saved_count = path.with_suffix(PARTIAL), path.with_suffix(SAVED)
        self.saved = saved_bytes(path)
        self._descriptor = os.open(self._data, os.O_RDWR | os.O_CREAT, 0o666)
        self._digest, self._checked = hashlib.sha256(), 0
        self._dirty_lock, self._dirty = threading.Lock(), 0
        self._due = time.monotonic() + _SAVE_SECONDS
        self._flusher = ThreadPoolExecutor(1)
        self._flushed: Future[None] = self._flusher.submit(self._save, self.saved)

    def write(self, position: int, chunk: bytes) -> None:
        rest = memoryview(chunk)
        while rest:
            written = os.pwrite(self._descriptor, rest, position)
            position, rest = position + written, rest[written:]
        with self._dirty_lock:
            self._dirty += len(chunk)
            if self._dirty >= _DIRTY_BYTES or time.monotonic() > self._due:
                self._start_saving()

    def check(self, end: int) -> None:
        """Hashes the bytes before `end`, all of which must have been written, and saves them."""
        while self._file.sha256 and self._checked < end:
            chunk = os.pread(self._descriptor, min(MIB, end - self._checked), self._checked)
            if not chunk:
                break
            self._digest.update(chunk)
            self._checked += len(chunk)
        self._checked = end
        with self._dirty_lock:
            self._start_saving()

    def finish(self) -> None:
        """Seals the file and gives it its name, or deletes it and raises SourceError."""
        self._flushed.result()
        os.fdatasync(self._descriptor)
        expected, found = self._file.sha256, self._digest.hexdigest()
        self._saved_count.unlink()
        if expected and found != expected:
            fault = f"bytes with SHA-256 {found}, not the planned {expected}"
        elif not expected and os.pread(self._descriptor, 4, 0) != b"GGUF":
            fault = "something that is not a GGUF file"
        else:
            os.utime(self._descriptor, (SEAL, SEAL))
            self._data.rename(self._path)
            return
        self._data.unlink()
        raise SourceError(
            f"{shown(self._file.url)} gave {fault}; try again, and if that repeats check the "
            "source and sha256"
        )

    def close(self) -> None:
        self._flusher.shutdown()
        try:
            if self._data.exists():
                self._save(max(self._checked, self.saved))
        finally:
            os.close(self._descriptor)

    def _start_saving(self) -> None:
        self._flushed.result()
        self._dirty, self._due = 0, time.monotonic() + _SAVE_SECONDS
        self._flushed = self._flusher.submit(self._save, max(self._checked, self.saved))

    def _save(self, end: int) -> None:
        """Syncs the bytes before it writes their count, so a crash never leaves it too high."""
        os.fdatasync(self._descriptor)
        draft = self._saved_count.with_suffix(".saving")
        draft.write_text(str(end))
        draft.replace(self._saved_count)
