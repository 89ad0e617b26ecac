"""Runs the worst step that the plan allows, before the server is Ready.

CUDA's scratch pool grows at first use, so a model that has loaded can still run out of memory on a
long prompt. The warm-up makes that happen now if it is going to. It also times batches of several
sizes, for `StepCost`.
"""

import random
import time

from kubefit_core.llama.runner import Run, Runner
from kubefit_core.plan import Plan
from kubefit_server.engine.step_cost import TILE

_TIMED_SIZES = (1, 2, 4, 8, 16)


def warm_up(runner: Runner, plan: Plan) -> dict[int, float]:
    """Returns the seconds that batches of several sizes took, in rising order of size."""
    size = min(plan.micro_batch, plan.cache_tokens)
    # The tokens are varied so that they reach every expert.
    tokens = random.Random(0).choices(range(runner.vocabulary.size), k=size)

    def timed(*batches: list[Run]) -> float:
        began = time.perf_counter()
        for batch in batches:
            runner.process(batch)
        runner.clear()
        return (time.perf_counter() - began) / len(batches)

    if plan.pools:
        longest_input = tokens[: plan.context]
        return {len(longest_input): timed([Run(0, 0, longest_input, len(longest_input))])}

    # Without flash attention the scores of every cached token are held at once, so the worst step
    # is the one that fills the cache.
    steps = plan.cache_tokens // size if plan.gpus and not plan.flash_attention else 1
    full = timed(*(_full_batch(plan, tokens, step) for step in range(steps)))
    small = {n: [Run(0, 0, tokens[:n], min(n, plan.sequences))] for n in _TIMED_SIZES if n < size}
    timings = {n: min(timed(batch), timed(batch)) for n, batch in small.items()}
    if size > TILE:
        timings[TILE] = timed([Run(0, 0, tokens[:TILE], 1)])
    return timings | {size: full}


def _full_batch(plan: Plan, tokens: list[int], step: int) -> list[Run]:
    """Shares the tokens among as many sequences as can run, with all the outputs planned for."""
    count = min(plan.concurrency, len(tokens))
    parts = [tokens[seq_id::count] for seq_id in range(count)]
    return [
        Run(seq_id, step * len(part), part, min(len(part), plan.sequences // count))
        for seq_id, part in enumerate(parts)
    ]
