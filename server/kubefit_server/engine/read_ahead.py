"""Reads the weights into the page cache on several threads, just ahead of llama.cpp.

llama.cpp reads one tensor at a time on one thread, so the disk has one request to work on and idles
while a tensor is repacked or copied to a card. Reading the whole file first would not do. The page
cache counts against the pod's memory limit, which for a model on GPUs is far below the file's size,
so the kernel would drop the first pages before they were used.

So this follows llama.cpp's position in each file, which /proc shows, and keeps a window ahead of
it. llama.cpp takes the tensors that it repacks or copies largest first, and the others layer by
layer. In both orders the next tensors of the same size are wanted soon, so the window runs through
the tensors by falling size. It is only a hint: if anything here fails, the load is merely slower.
"""

import bisect
import itertools
import os
import threading
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from kubefit_core import gguf_header
from kubefit_core.sources.naming import shards
from kubefit_core.units import KIB, MIB

_WINDOW_BYTES = 128 * MIB  # a pod has more than this set aside for requests, and none has come yet
_BLOCK_BYTES = 2 * MIB
_READERS = 8  # they wait for the disk, so they need no cores of their own
_POLL_SECONDS = 0.002
_STDIO_BYTES = 4 * KIB  # the C library seeks to a multiple of this, just before the tensor
_PROBES = 16


class TensorOrder:
    """Says which blocks of a file llama.cpp will want after a position."""

    def __init__(self, starts: Iterable[int], size: int) -> None:
        self._edges = [*sorted(starts), size]
        self._spans = sorted(itertools.pairwise(self._edges), key=lambda span: span[0] - span[1])
        self._ranks = {start: rank for rank, (start, _) in enumerate(self._spans)}

    def blocks_after(self, position: int) -> Iterator[int]:
        index = bisect.bisect_right(self._edges, position + _STDIO_BYTES) - 1
        if not 0 <= index < len(self._spans):
            return
        rest = max(position, self._edges[index]), self._edges[index + 1]
        later = self._spans[self._ranks[self._edges[index]] + 1 :]
        for start, end in (rest, *later):
            yield from range(start // _BLOCK_BYTES, (end - 1) // _BLOCK_BYTES + 1)


@contextmanager
def reading_ahead(first_shards: Iterable[str]) -> Iterator[None]:
    """Speeds up whatever loads those files within the block, unless they are cached already."""
    loaded = threading.Event()
    paths = [Path(each).resolve() for first in first_shards for each in shards(first)]
    threading.Thread(target=_follow, args=(paths, loaded), daemon=True).start()
    try:
        yield
    finally:
        loaded.set()


def _follow(paths: list[Path], loaded: threading.Event) -> None:
    readers = ThreadPoolExecutor(_READERS)
    with suppress(OSError, gguf_header.HeaderError):
        orders = {path: _order_of(path) for path in paths if not _is_cached(path)}
        asked: set[tuple[Path, int]] = set()
        earlier: dict[Path, int] = {}
        while orders and not loaded.wait(_POLL_SECONDS):
            positions = _positions()
            for path, order in orders.items():
                if path not in positions or positions[path] == earlier.get(path):
                    continue
                window = order.blocks_after(positions[path])
                for block in itertools.islice(window, _WINDOW_BYTES // _BLOCK_BYTES):
                    if (path, block) not in asked:
                        asked.add((path, block))
                        readers.submit(_read, path, block)
            earlier = positions
    readers.shutdown(cancel_futures=True)


def _order_of(path: Path) -> TensorOrder:
    header, size = gguf_header.read(path), path.stat().st_size
    return TensorOrder((size - header.data_bytes + each for each in header.offsets), size)


def _is_cached(path: Path) -> bool:
    """Tries a few bytes without waiting for the disk. Some file systems always refuse that."""
    size = path.stat().st_size
    with path.open("rb", buffering=0) as file:
        try:
            for probe in range(_PROBES):
                os.preadv(file.fileno(), [bytearray(1)], size * probe // _PROBES, os.RWF_NOWAIT)
        except OSError:
            return False
    return True


def _positions() -> dict[Path, int]:
    """Returns where this process is in each open file. Our own reads leave their position at 0."""
    positions = {}
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):  # it may have been closed
            if position := int(Path("/proc/self/fdinfo", link.name).read_bytes().split()[1]):
                positions[link.readlink()] = position
    return positions


def _read(path: Path, block: int) -> None:
    """Sends the block to /dev/null, which fills the page cache and copies nothing."""
    with path.open("rb", buffering=0) as file, Path(os.devnull).open("wb", buffering=0) as nowhere:
        os.sendfile(nowhere.fileno(), file.fileno(), block * _BLOCK_BYTES, _BLOCK_BYTES)
