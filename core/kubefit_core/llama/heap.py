"""The C heap that llama.cpp and llguidance allocate from."""

import ctypes
import sys


def trim() -> None:
    """Gives freed memory back to the system, so that resident size means what is in use."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
