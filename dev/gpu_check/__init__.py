"""Checks plans against real GPUs. docs/accuracy.md says how to run it.

`__main__`, `kit` and `build` use the standard library alone, so they run on a bare machine.
"""
