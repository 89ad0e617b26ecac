"""What a batch costs on this hardware. The warm-up times it, and real steps correct it.

The cost is far from linear in the number of tokens. On a GPU, 16 tokens take little longer than
one. On some processors two take four times as long as one, because llama.cpp changes kernels there.
So the engine asks here how much prefill to put in a step, how many tokens to draft, and whether a
few tokens are quicker one by one.
"""

import itertools

import numpy as np

from kubefit_core.spec import MAX_CONCURRENCY

# While answers are streaming, a step takes about this long at most, prefill included.
_LONGEST_GAP_SECONDS = 0.2
_TILE = 64  # the CPU's attention works on this many tokens at a time
_SMOOTHING = 0.2  # the weight of one step in the moving average of the cost of prefill
_MARGIN = 1.1  # another way must be this much quicker than a plain batch to be taken
_RETIME_ONE_STEP_IN = 64


class StepCost:
    def __init__(self, timings: dict[int, float]) -> None:
        """`timings` has the seconds that batches of several sizes took, in rising order of size."""
        largest = max(timings)
        self._prefill_seconds_a_token = timings[largest] / largest
        sizes = range(MAX_CONCURRENCY + 1)
        self._seconds_by_size: list[float] = np.interp(
            sizes, list(timings), list(timings.values())
        ).tolist()
        self._steps = itertools.count(1)

    def record(self, tokens: int, seconds: float) -> None:
        if tokens >= _TILE:
            error = seconds / tokens - self._prefill_seconds_a_token
            self._prefill_seconds_a_token += _SMOOTHING * error
        else:  # the quickest is kept, since an earlier timing may have met a busy moment
            self._seconds_by_size[tokens] = min(self._seconds_by_size[tokens], seconds)

    @property
    def longest_step(self) -> int:
        """The most tokens for a step that streaming answers are waiting on."""
        tiles = round(_LONGEST_GAP_SECONDS / self._prefill_seconds_a_token / _TILE)
        return max(1, tiles) * _TILE

    def prefers_singly(self, tokens: int) -> bool:
        """Whether to run the tokens one by one. Now and then it says no, to time a batch again."""
        seconds = self._seconds_by_size
        is_slower = seconds[tokens] > _MARGIN * tokens * seconds[1]
        return is_slower and next(self._steps) % _RETIME_ONE_STEP_IN > 0

    def worth_drafting(self, decoding: int, chances: list[float]) -> int:
        """Says how many drafted tokens, of falling `chances`, give the most tokens a second."""
        seconds = self._seconds_by_size
        best_rate = _MARGIN * decoding / min(seconds[decoding], decoding * seconds[1])
        best_count = 0
        for count, expected in enumerate(itertools.accumulate(chances), 1):
            rate = (decoding + expected) / seconds[decoding + count]
            if rate > best_rate:
                best_rate, best_count = rate, count
        return best_count
