"""Tracks which tokens the KV cache and host memory hold, so that later prompts can reuse them.

llama.cpp holds the cache itself. This package does the bookkeeping, and decides what to share, cut,
save and restore. The scheduler talks to one of three classes, which `for_plan` chooses:

- `PrefixCache` shares common prefixes between sequences. Begin reading there.
- `OffloadingCache` also copies to host memory the conversations that the cache has no room for.
- `StatefulCache` serves models with a sliding window or a recurrent state. Their sequences cannot
  be cut back to just any length, so it keeps checkpoints to go back to.
"""

from kubefit_core.llama.runner import Runner
from kubefit_core.plan import Plan
from kubefit_server.engine.kv.offload import OffloadingCache
from kubefit_server.engine.kv.prefix_cache import PrefixCache
from kubefit_server.engine.kv.stateful import StatefulCache


def for_plan(plan: Plan, runner: Runner) -> PrefixCache:
    if runner.memory.stateful:
        return StatefulCache(
            plan.cache_tokens,
            plan.sequences,
            runner.memory,
            host_bytes=plan.checkpoint_bytes,
            micro_batch=plan.micro_batch,
            is_control=runner.vocabulary.is_control,
        )
    if plan.checkpoint_bytes:
        return OffloadingCache(
            plan.cache_tokens, plan.sequences, runner.memory, host_bytes=plan.checkpoint_bytes
        )
    return PrefixCache(plan.cache_tokens, plan.sequences, runner.memory)
