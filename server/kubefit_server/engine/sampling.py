"""Picks the next token from a row of logits.

Filters apply in llama.cpp's order: top-k, top-p, min-p, temperature. A vocabulary can have 250,000
tokens and this runs for every token of every answer, so nothing here sorts the whole of it. Each
function first finds a cheap bound that rules out most tokens, and then works on the few left.
"""

import math
import random
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from kubefit_server.engine.messages import Sampling

Logits = NDArray[np.float32]

_BLOCK = 1024  # the vocabulary is looked at in blocks of this many tokens


def likeliest(logits: Logits, count: int) -> NDArray[np.intp]:
    """Returns the `count` likeliest tokens in order, leaving out any that are masked."""
    rows = len(logits) // _BLOCK
    floor = -np.inf
    if rows and count <= _BLOCK:
        # At least `count` tokens reach the count-th largest of the column maxima.
        maxima = logits[: rows * _BLOCK].reshape(rows, _BLOCK).max(axis=0)
        floor = np.partition(maxima, -count)[-count]
    elif count < len(logits):
        floor = np.partition(logits, -count)[-count]
    tokens = np.flatnonzero(logits >= floor if floor > -np.inf else logits > floor)
    return tokens[np.argsort(-logits[tokens])[:count]]


def log_total(logits: Logits) -> float:
    """Returns what to subtract from a logit to get its log probability."""
    top = logits.max()
    return float(top) + math.log(np.exp(logits - top).sum())


def _nucleus(weights: Logits, share: float) -> NDArray[np.intp]:
    """Returns the fewest tokens whose weights add up to `share` of all. The largest must be 1."""
    total = float(weights.sum())
    # Tokens that each weigh under 1/count of the remainder cannot reach it all together, if there
    # are at most `count` of them. That is certain for the second count. The first nearly always
    # does too, and leaves a twentieth as many tokens to sort.
    for count in (min(_BLOCK, len(weights)), len(weights)):
        (tokens,) = (weights >= min(1, (1 - share) * total / count)).nonzero()
        kept = weights[tokens]
        if (mass := float(kept.sum())) > share * total:
            break
    falling = np.sort(kept)[::-1]
    return tokens.compress(kept >= falling[_index_at_share(falling, share * total / mass)])


def _index_at_share(weights: NDArray[np.floating], share: float) -> int:
    """Returns the index at which the running sum passes `share` of the whole."""
    share = min(max(share, 0), 1 - 1e-12)  # rounding must not lead to a weight of zero
    if len(weights) <= _BLOCK:
        sums = np.add.accumulate(weights.astype(np.float64))
        return int(sums.searchsorted(share * float(sums[-1]), side="right"))
    # A running sum is slow, so it is taken over blocks and then within one.
    blocks = np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)).astype(np.float64)
    block = _index_at_share(blocks, share)
    within = (share * blocks.sum() - blocks[:block].sum()) / blocks[block]
    start = block * _BLOCK
    return start + _index_at_share(weights[start : start + _BLOCK], within)


class Sampler:
    """Makes one random draw a token, so a seed and the answer so far decide the next token."""

    def __init__(self, settings: Sampling, answer: Sequence[int]) -> None:
        self._settings = settings
        self._random = random.Random(settings.seed)
        self._biased = np.array(list(settings.logit_bias), np.intp)
        self._biases = np.array(list(settings.logit_bias.values()), np.float32)
        # For each token of the answer, its presence and frequency penalties together.
        self._penalties: dict[int, float] = {}
        self._draw = self._random.random()
        for token in answer:
            self.accept(token)

    def accept(self, token: int) -> None:
        """Notes that `token` has been appended to the answer."""
        settings = self._settings
        self._draw = self._random.random()
        if settings.presence_penalty or settings.frequency_penalty:
            before = self._penalties.get(token, settings.presence_penalty)
            self._penalties[token] = before + settings.frequency_penalty

    def adjust(self, logits: Logits, history: Sequence[int]) -> None:
        """Applies the biases and penalties in place. `history` is the prompt and the answer."""
        settings = self._settings
        if len(self._biased):
            logits[self._biased] += self._biases
        if settings.repeat_penalty != 1 and settings.repeat_last_n:
            recent = np.asarray(history[-settings.repeat_last_n :])
            values, penalty = logits[recent], settings.repeat_penalty
            logits[recent] = np.where(values > 0, values / penalty, values * penalty)
        if self._penalties:
            logits[list(self._penalties)] -= np.fromiter(self._penalties.values(), np.float32)

    def pick(self, logits: Logits) -> int:
        """Overwrites `logits`. Raises ArithmeticError if none is finite, or any is not a number."""
        best = int(logits.argmax())
        top = float(logits[best])
        if not math.isfinite(top):
            raise ArithmeticError("the model's output is not a finite number")
        settings = self._settings
        if settings.temperature < 1e-4:
            return best
        tokens, scores = None, logits  # the tokens still in the running, or None for all
        if 0 < settings.top_k < len(logits):
            # Sorted by id, so that noise which swaps two close tokens does not change the draw.
            tokens = np.sort(likeliest(logits, settings.top_k))
            scores = logits[tokens]
        scores -= top
        if settings.top_p < 1:
            weights = np.exp(scores, out=scores)
            keep = _nucleus(weights, settings.top_p)
            tokens, scores = keep if tokens is None else tokens[keep], np.log(weights[keep])
        if settings.min_p:
            (keep,) = (scores >= math.log(settings.min_p)).nonzero()
            tokens, scores = keep if tokens is None else tokens[keep], scores[keep]
        scores /= settings.temperature
        index = _index_at_share(np.exp(scores, out=scores), self._draw)
        return index if tokens is None else int(tokens[index])
