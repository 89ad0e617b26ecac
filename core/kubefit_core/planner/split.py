"""Dividing a run of layers among cards, so that each card holds its part."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate

from kubefit_core.units import MIB


def divide(layers: Sequence[int], rooms: Sequence[int]) -> tuple[int, ...] | None:
    """Layers for each card, in order, leaving the fullest card as much to spare as can be."""
    ends = list(accumulate(layers, initial=0))

    def fill(spare: int) -> tuple[int, ...] | None:
        counts, start = [], 0
        for room in rooms:
            if room < spare:
                return None
            end = bisect_right(ends, ends[start] + room - spare) - 1
            counts.append(end - start)
            start = end
        return tuple(counts) if start == len(layers) else None

    if fill(0) is None:
        return None
    spares = range(0, min(rooms) + 1, MIB)
    return fill(spares[bisect_left(spares, True, key=lambda spare: fill(spare) is None) - 1])
