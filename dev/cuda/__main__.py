"""Builds the engine with CUDA unless it is in the cache, and prints the path of its wheel."""

from dev.cuda import backend

print(backend.wheel())
