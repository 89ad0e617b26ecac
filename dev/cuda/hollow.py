"""A machine with hollow cards: CUDA's libraries and NVML, with no hardware behind them.

The libraries in `runtime/` count allocations against each card's size, launch nothing, and read
back zeros. Above them runs the real `libggml-cuda.so`, with its own buffer sizes, choice of
kernels, scratch pool and out-of-memory paths. They cannot show what kernels compute or how long
they take, nor the memory of CUDA's context, modules and host libraries.

A machine is a folder, which `HOLLOW_CUDA` names. Its file `cards` has a line for each card. Each
process keeps what it holds in a locked file there, `KIND-….held`, of one int64 for each card. The
lock ends with the process, which frees its memory as a driver would, across containers too.
"""

import fcntl
import os
import re
import subprocess
from array import array
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, Self

from kubefit_core import cards as products
from kubefit_core.offer import Gpu
from kubefit_core.units import KIB, MIB

_SOURCES = Path(__file__).with_name("runtime")
_NVML = "libnvidia-ml.so.1"
# Each library's source, and the functions that belong to it. The first that matches has a function.
_LIBRARIES = {
    "libcublasLt.so.13": (None, r"cublasLt"),
    "libcublas.so.13": ("cublas.c", r"cublas"),
    "libcudart.so.13": ("cudart.c", r"(__)?cuda"),
    "libcuda.so.1": ("cuda.c", r"cu[A-Z]"),
}


@dataclass(frozen=True)
class Card:
    name: str
    compute_capability: str
    multiprocessors: int
    shared_memory_kib: int
    """The most that one block may have."""
    total_bytes: int
    driver_bytes: int = 400 * MIB
    neighbour_bytes: int = 0
    """What another program holds."""
    state: Literal["whole", "mig", "unified", "lost", "hanging"] = "whole"
    """How NVML shows it."""

    def sized(self, total_bytes: int) -> Self:
        return replace(self, total_bytes=total_bytes)

    @property
    def as_labelled(self) -> Gpu:
        """What the operator would know of it from its node."""
        return Gpu(
            product=products.short_name(self.name),
            total_bytes=self.total_bytes,
            compute_capability=self.compute_capability,
        )


GENERATIONS = {
    "pascal": Card("Tesla P100-PCIE-16GB", "6.0", 56, 48, 16280 * MIB),
    "pascal-dp4a": Card("Tesla P40", "6.1", 30, 48, 23040 * MIB),
    "volta": Card("Tesla V100-SXM2-32GB", "7.0", 80, 96, 32510 * MIB),
    "turing": Card("Tesla T4", "7.5", 40, 64, 15360 * MIB),
    "ampere": Card("NVIDIA A100-SXM4-80GB", "8.0", 108, 163, 81920 * MIB),
    "ada": Card("NVIDIA L4", "8.9", 58, 99, 23034 * MIB),
    "hopper": Card("NVIDIA H100 80GB HBM3", "9.0", 132, 227, 81559 * MIB),
    "blackwell": Card("NVIDIA B200", "10.0", 148, 227, 183359 * MIB),
    "blackwell-rtx": Card("NVIDIA GeForce RTX 5090", "12.0", 170, 99, 32607 * MIB),
}


class Machine:
    def __init__(self, folder: Path, libraries: Path, cards: Iterable[Card]) -> None:
        """`libraries` is the folder that `build_runtime` or `build_nvml` filled."""
        self.folder, self.cards = folder, list(cards)
        self.environment = {"HOLLOW_CUDA": str(folder), "LD_LIBRARY_PATH": str(libraries)}
        folder.mkdir(parents=True, exist_ok=True)
        self._describe_cards()

    def held(self, kind: Literal["buffers", "pool"]) -> list[int]:
        """The bytes on each card that living processes have from cudaMalloc, or in their pools."""
        totals = [0] * len(self.cards)
        for path in self.folder.glob(f"{kind}-*.held"):
            with path.open("rb") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    totals = [a + b for a, b in zip(totals, array("q", file.read()), strict=False)]
        return totals

    def free_bytes(self, index: int) -> int:
        card = self.cards[index]
        held = self.held("buffers")[index] + self.held("pool")[index]
        return card.total_bytes - card.driver_bytes - card.neighbour_bytes - held

    def set_neighbour(self, index: int, held_bytes: int) -> None:
        self.cards[index] = replace(self.cards[index], neighbour_bytes=held_bytes)
        self._describe_cards()

    @contextmanager
    def allocations_paused(self) -> Iterator[Callable[[], bool]]:
        """Holds the lock that every allocation takes. Yields a function that says if one waits."""
        folder = os.open(self.folder, os.O_RDONLY)
        waiter = re.compile(rf"-> FLOCK .*:{os.fstat(folder).st_ino} ")
        try:
            fcntl.flock(folder, fcntl.LOCK_EX)
            yield lambda: bool(waiter.search(Path("/proc/locks").read_text()))
        finally:
            os.close(folder)

    def _describe_cards(self) -> None:
        draft = self.folder / "cards.new"
        draft.write_text(describe(self.cards))
        draft.replace(self.folder / "cards")


def describe(cards: Iterable[Card]) -> str:
    """The text of a machine's file `cards`."""
    return "".join(
        f"{c.state} {c.total_bytes} {c.driver_bytes} {c.neighbour_bytes} {c.compute_capability} "
        f"{c.multiprocessors} {c.shared_memory_kib * KIB} {c.name}\n"
        for c in cards
    )


def build_nvml(folder: Path) -> Path:
    """NVML alone needs nothing but a C compiler. Returns the library."""
    _compile(folder / _NVML, _SOURCES / "nvml.c")
    return folder / _NVML


def build_runtime(folder: Path, backend: Path, toolkit: Path) -> Path:
    """Fills `folder` with every library that `backend` needs, and returns it.

    A function that the backend calls and our sources do not define succeeds and does nothing.
    """
    build_nvml(folder)
    undefined = subprocess.check_output(["nm", "--dynamic", "--undefined-only", backend], text=True)
    called = set(re.findall(r" U (\w+)", undefined))
    for library, (source, pattern) in _LIBRARIES.items():
        own = {name for name in called if re.match(pattern, name)}
        called -= own
        stubs = folder / "stubs.c"
        stubs.write_text(
            "".join(f"__attribute__((weak)) long {name}(void) {{ return 0; }}\n" for name in own)
        )
        sources = [stubs, _SOURCES / source] if source else [stubs]
        _compile(folder / library, *sources, f"-I{toolkit}/include")
        stubs.unlink()
    return folder


def _compile(library: Path, *arguments: str | Path) -> None:
    # The backend asks for each symbol at a version named like its library. And each library is
    # bound to its own copy of cards.c, which keeps one file of what that library holds.
    linking = f"-Wl,-soname,{library.name},--default-symver,-Bsymbolic"
    flags = "-O2", "-Wall", "-Werror", "-shared", "-fPIC", linking
    subprocess.run(["cc", *flags, "-o", library, _SOURCES / "cards.c", *arguments], check=True)
