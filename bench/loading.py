"""Times the loading of a model's weights from a cold and a warm page cache.

    python -m bench.loading FILE.gguf

It compares llama.cpp alone, llama.cpp with the engine's read-ahead, and a plain read of the file on
eight threads, which is what the disk gives. Only that file's pages are dropped from the cache.
"""

import os
import statistics
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import llama_cpp

from kubefit_core.llama.load import model_params, read_model
from kubefit_core.plan import Layout
from kubefit_core.units import MIB
from kubefit_server.engine.read_ahead import reading_ahead

_ROUNDS = 3
_CHUNK_BYTES = 2 * MIB
# No context is made, so the sizes do not matter.
_ON_THE_CPU = Layout(
    task="generate",
    context=16,
    concurrency=1,
    cache_tokens=16,
    cache_type="f16",
    sequences=1,
    micro_batch=16,
)


def plain_read(path: Path) -> float:
    began = time.perf_counter()
    with path.open("rb") as file, ThreadPoolExecutor(8) as readers:
        read = partial(os.pread, file.fileno(), _CHUNK_BYTES)
        sum(
            readers.map(lambda start: len(read(start)), range(0, path.stat().st_size, _CHUNK_BYTES))
        )
    return time.perf_counter() - began


def load(path: Path, *, ahead: bool, repack: bool) -> float:
    params = model_params(_ON_THE_CPU, (), dry=False)
    params.use_extra_bufts = repack
    began = time.perf_counter()
    with reading_ahead([str(path)]) if ahead else nullcontext():
        model = read_model([path], params)
    seconds = time.perf_counter() - began
    llama_cpp.llama_model_free(model)
    return seconds


def main(path: Path) -> None:
    ways = {"plain read": partial(plain_read, path)}
    for repack, kind in ((False, "as stored"), (True, "repacked")):
        ways[f"llama.cpp, {kind}"] = partial(load, path, ahead=False, repack=repack)
        ways[f"kubefit, {kind}"] = partial(load, path, ahead=True, repack=repack)
    timings: dict[str, list[tuple[float, float]]] = {name: [] for name in ways}
    for _ in range(_ROUNDS):
        for name, way in ways.items():
            way()  # a virtual machine is slow to get back memory that it has not used lately
            warm = way()
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            timings[name].append((way(), warm))
    for name, pairs in timings.items():
        cold, warm = map(statistics.median, zip(*pairs, strict=True))
        print(f"{name:24} cold {cold:.2f} s, warm {warm:.2f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
