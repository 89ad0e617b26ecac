"""Runs the draft's largest batches before the server is Ready, and times its usual ones."""

import random
import time
from collections.abc import Callable

import numpy as np

from kubefit_core.llama.draft_runner import DraftRunner, DraftToken, States
from kubefit_core.plan import Plan


def warm_up_draft(runner: DraftRunner, plan: Plan) -> dict[int, float]:
    """Returns the seconds that batches of several sizes took, in rising order of size."""
    size = min(runner.batch_size, plan.cache_tokens, runner.trained_context)
    texts = random.Random(0).choices(range(runner.vocabulary_size), k=size)
    states = runner.encode(np.ones((size, runner.state_width), np.float32))

    def timed(run: Callable[[list[DraftToken], States], object], tokens: list[DraftToken]) -> float:
        began = time.perf_counter()
        run(tokens, states[: len(tokens)])
        return time.perf_counter() - began

    # Without flash attention the worst batch is the one that fills the cache.
    batches = plan.cache_tokens // size if plan.gpus and not plan.flash_attention else 1
    for start in range(0, batches * size, size):
        prompt = [DraftToken(0, at, token) for at, token in enumerate(texts, start)]
        timings = {size: timed(runner.prefill, prompt)}
    most = min(plan.concurrency, size)
    for count in 2 * [*(2**power for power in range((most - 1).bit_length())), most]:
        runner.memory.clear()
        seconds = timed(runner.predict, [DraftToken(n, 0, texts[n]) for n in range(count)])
        timings[count] = min(seconds, timings.get(count, seconds))
    runner.memory.clear()
    return dict(sorted(timings.items()))
