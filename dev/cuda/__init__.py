"""The engine's real CUDA backend, and a hollow runtime on which it runs without a card."""
