"""Chooses which sequences of a step get a draft, and how long it is, whatever proposes them.

All the drafts of a step have one length, so that their batch keeps attention within each sequence.
The length is one of a few, so that steps often have the same shape and CUDA's graphs are reused.
Where a longer batch costs next to nothing, as on a GPU, every sequence is given that length, even
one with nothing good to draft. That keeps the whole step in one batch.
"""

from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from kubefit_server.engine.step_cost import MARGIN, StepCost

LENGTHS = (1, 3, 7, 15, 31)
"""With the token that comes before the draft, a run is a power of two."""


class Choice(NamedTuple):
    length: int
    drafting: list[int]
    """The indexes of the sequences to draft for."""
    tokens_a_second: float


def choose(
    chances: list[list[float]],
    cells: list[int],
    most: int,
    cost: StepCost,
    writing_seconds: Callable[[int, list[int]], float] = lambda length, drafting: 0,
    longest: int = LENGTHS[-1],
) -> Choice:
    """Returns the length that gives the most tokens a second, and the sequences to draft for.

    For each sequence, `chances` has the chance that its draft holds as far as each token, and
    `cells` has its length. At most `most` tokens may be drafted in all, and `longest` for one
    sequence. `writing_seconds` gives the time that the proposers would take over a choice.
    """
    gains = {index: list(accumulate(each)) for index, each in enumerate(chances) if each}
    count, all_cells = len(cells), sum(cells)

    def seconds(length: int, drafting: list[int]) -> float:
        drafting_cells = sum([cells[index] for index in drafting])
        apart = cost.of_equal_runs(len(drafting), length + 1, drafting_cells)
        if len(drafting) == count:
            return apart
        apart += cost.of_equal_runs(count - len(drafting), 1, all_cells - drafting_cells)
        tokens, pairs = count + length * len(drafting), all_cells + length * drafting_cells
        return min(apart, cost.of_mixed_runs(tokens, pairs, all_cells))

    best = Choice(0, [], MARGIN * count / cost.of_equal_runs(count, 1, all_cells))
    for length in LENGTHS:
        if not gains or length > min(most, longest):
            break
        gain = {index: sums[min(length, len(sums)) - 1] for index, sums in gains.items()}
        ranked = sorted(gain, key=gain.__getitem__, reverse=True)[: most // length]
        options = [[index for index in ranked if 2 * gain[index] >= gain[ranked[0]]]]
        if length * count <= most:
            options.append(list(range(count)))
        for drafting in options:
            tokens = count + sum([gain.get(index, 0) for index in drafting])
            rate = tokens / (writing_seconds(length, drafting) + seconds(length, drafting))
            if rate > best.tokens_a_second:
                best = Choice(length, drafting, rate)
    return best
