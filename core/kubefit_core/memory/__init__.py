"""The arithmetic of memory, which the planner and the server share. Nothing here loads llama.cpp.

A plan's memory is what a dry run measured and a *reserve* for what llama.cpp does not count.
Begin with `dry_run`, which has the measurements. `gpu_budget` and `host_reserve` add the reserves
of a card and of the host. The host's is enough only because the server enforces `limits`.
"""
