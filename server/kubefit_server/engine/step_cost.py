"""What a batch costs on this hardware: timed before the server is Ready, and corrected as it runs.

The cost is far from linear. On a GPU, 16 tokens take little longer than one. On some processors
two take four times as long as one, because llama.cpp changes kernels there.
"""

import itertools

import numpy as np

from kubefit_core.spec import MAX_CONCURRENCY

# While answers are streaming, a step takes about this long at most, prompts included.
_LONGEST_GAP_SECONDS = 0.2
_TILE = 64  # the CPU's attention works on this many tokens at a time
_WEIGHT = 0.2
_MARGIN = 1.1  # a way must be this much quicker than the plain one to be taken
_RETRY_EVERY = 64


class Pace:
    def __init__(self, timings: dict[int, float]) -> None:
        """`timings` has the seconds of batches of several sizes, in rising order."""
        largest = max(timings)
        self._per_token = timings[largest] / largest
        sizes = range(MAX_CONCURRENCY + 1)
        self._seconds: list[float] = np.interp(
            sizes, list(timings), list(timings.values())
        ).tolist()
        self._steps = itertools.count(1)

    def record(self, tokens: int, seconds: float) -> None:
        if tokens >= _TILE:
            self._per_token += _WEIGHT * (seconds / tokens - self._per_token)
        else:  # a first timing may have met a busy moment
            self._seconds[tokens] = min(self._seconds[tokens], seconds)

    @property
    def longest_step(self) -> int:
        """In tokens, for a step that answers are waiting on."""
        return max(1, round(_LONGEST_GAP_SECONDS / self._per_token / _TILE)) * _TILE

    def prefers_singly(self, tokens: int) -> bool:
        """Whether to run them one by one. Now and then it says no, to time the batch again."""
        slower = self._seconds[tokens] > _MARGIN * tokens * self._seconds[1]
        return slower and next(self._steps) % _RETRY_EVERY > 0

    def worth_guessing(self, running: int, chances: list[float]) -> int:
        """How many of the guesses, whose chances are falling, give the most tokens a second."""
        seconds = self._seconds
        best, count = _MARGIN * running / min(seconds[running], running * seconds[1]), 0
        for taken, expected in enumerate(itertools.accumulate(chances), 1):
            if (rate := (running + expected) / seconds[running + taken]) > best:
                best, count = rate, taken
        return count
