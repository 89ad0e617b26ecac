"""The worst step that the plan allows, run before the server is Ready.

CUDA's scratch pool grows at first use, so a model that loads can still fail on a long prompt.
"""

import random

from kubefit_core.llama.runner import Run, Runner
from kubefit_core.plan import Plan


def rehearse(runner: Runner, plan: Plan) -> None:
    size = min(plan.micro_batch, plan.cache_tokens)
    # Varied tokens, so that they reach every expert.
    tokens = random.Random(0).choices(range(runner.vocabulary.size), k=size)
    if plan.task == "embed":
        tokens = tokens[: plan.context]
        runner.process([Run(0, 0, tokens, len(tokens))])
    else:
        count = min(plan.concurrency, size)
        # Without flash attention the scores of every cached token are held at once.
        deep = plan.gpus and not plan.flash_attention
        for step in range(plan.cache_tokens // size if deep else 1):
            parts = [tokens[sequence::count] for sequence in range(count)]
            runner.process(
                Run(sequence, step * len(part), part, min(len(part), plan.sequences // count))
                for sequence, part in enumerate(parts)
            )
    runner.clear()
