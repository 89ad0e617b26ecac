"""Dividing a run of layers among cards, which may be unequal, so that each card holds its part."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from kubefit_core.units import MIB


def divide(layers: Sequence[int], capacities: Sequence[int]) -> tuple[int, ...] | None:
    """Returns how many layers each card takes, in order, or None if they do not fit.

    Both arguments are in bytes. The fullest card is left with as much to spare as it can have.
    """
    ends = list(accumulate(layers, initial=0))

    def fill(spare: int) -> tuple[int, ...] | None:
        """Fills each card in turn, but for `spare` bytes."""
        counts, start = [], 0
        for capacity in capacities:
            end = bisect_right(ends, ends[start] + capacity - spare) - 1
            counts.append(end - start)
            start = end
        return tuple(counts) if start == len(layers) else None

    spares = range(0, min(capacities) + 1, MIB)
    too_much = bisect_left(spares, True, key=lambda spare: fill(spare) is None)
    return fill(spares[too_much - 1]) if too_much else None
