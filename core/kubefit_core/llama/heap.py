"""The C heap that llama.cpp and llguidance allocate from."""

import ctypes


def trim() -> None:
    """Gives freed memory back to the system, so that resident size means what is in use."""
    ctypes.CDLL(None).malloc_trim(0)
