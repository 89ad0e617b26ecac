"""The download's own process: it is sent the files, and sends back progress or an error.

Pods that share a cache may want the same model at once. One takes the entry's lock and fetches it,
and the others report its progress as their own.
"""

import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from kubefit_core.child.channel import Channel, ChannelClosed, channel_to_parent
from kubefit_core.files import ModelFile
from kubefit_core.sources.cache import PARTIAL, SAVED, CacheEntry, is_sealed, saved_bytes, try_lock
from kubefit_core.sources.child import BytesDownloaded, DownloadFiles
from kubefit_core.sources.client import connect
from kubefit_core.sources.transfer import Transfer

_REPORT_SECONDS = 0.1


def fill(files: list[ModelFile], send: Callable[[BytesDownloaded], None]) -> None:
    """Fetches whatever the files' cache entry lacks."""
    entry = CacheEntry(files)
    total, due = sum(entry.sizes), 0.0

    def report(earlier_files: int, this_file: int) -> None:
        nonlocal due
        done = earlier_files + this_file
        if time.monotonic() > due or done == total:
            due = time.monotonic() + _REPORT_SECONDS
            send(BytesDownloaded(done))

    with entry.storing(), (entry.folder / ".lock").open("a+") as lock, connect() as client:
        while not try_lock(lock):  # another pod is at it, so its progress is ours
            report(0, sum(map(saved_bytes, entry.paths)))
            time.sleep(_REPORT_SECONDS)
        for file, path in zip(files, entry.paths, strict=True):
            if path.exists() and not (is_sealed(path) and saved_bytes(path) == file.size):
                _distrust(file, path)
        entry.make_room()
        for index, (file, path) in enumerate(zip(files, entry.paths, strict=True)):
            if not path.exists():
                Transfer(client, file, partial(report, sum(entry.sizes[:index]))).save_to(path)


def _distrust(file: ModelFile, path: Path) -> None:
    """Takes back a file that was written to or copied. A digest can check it with no download."""
    if file.sha256 and saved_bytes(path) == file.size:
        path.rename(path.with_suffix(PARTIAL))
        path.with_suffix(SAVED).write_text(str(file.size))
    else:
        path.unlink()


def _end_with_parent(channel: Channel[DownloadFiles]) -> None:
    with suppress(ChannelClosed):
        channel.receive()  # no second message ever comes
    os._exit(1)


if __name__ == "__main__":
    with channel_to_parent(DownloadFiles) as parent:
        wanted = [ModelFile.model_validate_json(file) for file in parent.receive().files]
        threading.Thread(target=_end_with_parent, args=[parent], daemon=True).start()
        fill(wanted, parent.send)
