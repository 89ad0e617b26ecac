"""Ollama's protocol. Begin with `routes`, which reads `bodies` and writes `answers`."""
