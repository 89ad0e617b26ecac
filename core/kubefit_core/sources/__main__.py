"""The download's own process: files come in on one line, and progress or an error goes out."""

import json
import os
import sys
import threading
import time
from functools import partial
from pathlib import Path

from kubefit_core.files import ModelFile
from kubefit_core.sources.cache import PARTIAL, SAVED, Entry, is_sealed, saved_bytes, try_lock
from kubefit_core.sources.client import connect
from kubefit_core.sources.naming import SourceError
from kubefit_core.sources.transfer import Transfer

_REPORT_SECONDS = 0.1


class _Reports:
    def __init__(self, total: int) -> None:
        self._total, self._last = total, 0.0

    def send(self, before: int, done: int) -> None:
        if time.monotonic() > self._last + _REPORT_SECONDS or before + done == self._total:
            self._last = time.monotonic()
            print(json.dumps({"done": before + done}), flush=True)


def fill(files: list[ModelFile]) -> None:
    entry = Entry(files)
    reports = _Reports(sum(entry.sizes))
    with entry.storing(), (entry.folder / ".lock").open("a+") as lock, connect() as client:
        while not try_lock(lock):  # another pod is at it, so its progress is ours
            reports.send(0, sum(map(saved_bytes, entry.paths)))
            time.sleep(_REPORT_SECONDS)
        for file, path in zip(files, entry.paths, strict=True):
            if path.exists() and not (is_sealed(path) and saved_bytes(path) == file.size):
                _doubt(file, path)
        entry.make_room()
        for index, (file, path) in enumerate(zip(files, entry.paths, strict=True)):
            if not path.exists():
                Transfer(client, file, partial(reports.send, sum(entry.sizes[:index]))).to(path)


def _doubt(file: ModelFile, path: Path) -> None:
    """It was written to or copied. With a digest it can be checked again, without the source."""
    if file.sha256 and saved_bytes(path) == file.size:
        path.rename(path.with_suffix(PARTIAL))
        path.with_suffix(SAVED).write_text(str(file.size))
    else:
        path.unlink()


def _end_with_parent() -> None:
    os.read(sys.stdin.fileno(), 1)
    os._exit(1)


if __name__ == "__main__":
    wanted = [ModelFile.model_validate(file) for file in json.loads(sys.stdin.readline())]
    threading.Thread(target=_end_with_parent, daemon=True).start()
    try:
        fill(wanted)
    except SourceError as error:
        print(json.dumps({"error": str(error)}), flush=True)
        sys.exit(1)
