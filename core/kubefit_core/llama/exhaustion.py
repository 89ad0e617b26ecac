"""Whether llama.cpp failed for want of GPU memory.

It says so only in its log. Each entry there starts with llama.cpp's own words and is kept as one
line, so a model's metadata or a request cannot pass for one, as it could on standard error.
"""

import ctypes
import re
import sys
from collections.abc import Callable

from kubefit_core.llama import library
from kubefit_core.shortage import Shortage, ShortageError

_BUFFER = re.compile(
    r"^ggml_backend_cuda_buffer_type_alloc_buffer: allocating (?P<amount>[\d.]+ MiB) "
    r"on device (?P<device>\d+): cudaMalloc failed: out of memory$",
    re.MULTILINE,
)
# The second wording is cuBLAS's.
_CALL = re.compile(
    r"^CUDA error: (?:out of memory|the resource allocation failed)\n"
    r"current device: (?P<device>-?\d+),",
    re.MULTILINE,
)
_AbortCallback = ctypes.CFUNCTYPE(None, ctypes.c_char_p)
_kept: list[object] = []  # callbacks that ggml points to, which Python must not free


def in_log() -> ShortageError | None:
    """Returns the shortage that explains the last failure, if the log shows one.

    It has no amount, since the size of a refused buffer does not tell how much was lacking.
    """
    log = "\n".join(library.errors)
    if not (found := _BUFFER.search(log) or _CALL.search(log)):
        return None
    where = f"GPU {found['device']}" if found["device"].isdecimal() else "a GPU"
    doing = f" while allocating {found['amount']}" if found.re is _BUFFER else ""
    return ShortageError(f"{where} ran out of memory{doing}.", Shortage(memory="gpu"))


def before_abort(tell: Callable[[ShortageError], None]) -> None:
    """Has `tell` called when a CUDA call finds no memory, just before that aborts the process."""

    def aborting(message: bytes) -> None:
        print(message.decode(errors="replace"), file=sys.stderr, flush=True)
        if error := in_log():
            tell(error)

    callback = _AbortCallback(aborting)
    _kept.append(callback)
    library.function("ggml_set_abort_callback", ctypes.c_void_p, _AbortCallback)(callback)
