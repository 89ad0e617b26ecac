"""Tracks which tokens the KV cache and host memory hold, so that later prompts reuse them."""
