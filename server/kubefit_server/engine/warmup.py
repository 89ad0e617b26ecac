"""The worst step that the plan allows, run before the server is Ready.

CUDA's scratch pool grows at first use, so a model that loads can still fail on a long prompt.
"""

import random
import time

from kubefit_core.llama.runner import Run, Runner
from kubefit_core.plan import Plan

_TIMED_SIZES = (1, 2, 4, 8, 16)


def rehearse(runner: Runner, plan: Plan) -> dict[int, float]:
    """Returns the seconds that batches of several sizes took."""
    size = min(plan.micro_batch, plan.cache_tokens)
    # Varied tokens, so that they reach every expert.
    tokens = random.Random(0).choices(range(runner.vocabulary.size), k=size)

    def timed(*batches: list[Run]) -> float:
        began = time.perf_counter()
        for batch in batches:
            runner.process(batch)
        runner.clear()
        return (time.perf_counter() - began) / len(batches)

    if plan.pools:
        tokens = tokens[: plan.context]
        return {len(tokens): timed([Run(0, 0, tokens, len(tokens))])}

    count = min(plan.concurrency, size)
    parts = [tokens[sequence::count] for sequence in range(count)]
    # Without flash attention the scores of every cached token are held at once.
    depth = plan.cache_tokens // size if plan.gpus and not plan.flash_attention else 1
    outputs = plan.sequences // count
    full = timed(
        *(
            [
                Run(n, step * len(part), part, min(len(part), outputs))
                for n, part in enumerate(parts)
            ]
            for step in range(depth)
        )
    )
    small = {n: [Run(0, 0, tokens[:n], min(n, plan.sequences))] for n in _TIMED_SIZES if n < size}
    return {n: min(timed(batch), timed(batch)) for n, batch in small.items()} | {size: full}
