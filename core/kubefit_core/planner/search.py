"""Finding the best layout that a set of cards holds, in few dry runs.

A *survey* is a dry run with every layer on one card. It gives each layer's size, from which any
division of the layers can be forecast. Forecasts only choose what to try: a layout counts once a
dry run of that very layout fits, and one that does not teaches the forecast by how much it was off.

`Workload.measure` remembers its answers, so asking for the same dry run again costs nothing.
"""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

from kubefit_core.memory import gpu_budget
from kubefit_core.memory.dry_run import Kernels, Measurement
from kubefit_core.offer import Gpu
from kubefit_core.plan import Layout
from kubefit_core.planner.workload import Workload
from kubefit_core.units import MIB

# A dry run keeps about 50 bytes for each cell, so a larger cache is forecast before it is tried.
_LARGEST_SURVEY = 1 << 20


def cache_type_works(layout: Layout, measured: Measurement) -> bool:
    """A quantized cache needs flash attention, or all attention would be sent to the CPU."""
    return measured.flash_attention or layout.cache_type == "f16"


def dry_run(workload: Workload, layout: Layout, gpus: Sequence[Gpu]) -> Measurement:
    # Only the server knows of `context`, so layouts that differ in it share a dry run.
    layout = layout.changed(context=layout.cache_tokens)
    return workload.measure(layout, tuple(map(Kernels.of, gpus)))


def survey(
    workload: Workload,
    layout: Layout,
    gpu: Gpu | None = None,
    between: tuple[int, int] | None = None,
) -> Measurement:
    """Measures the layout with every layer on that card, or on the CPU if none is given.

    Given `between`, it measures those two sizes of cache instead, and extrapolates from them.
    """
    gpus = [gpu] if gpu else []
    whole = layout.changed(
        layer_split=(workload.traits.layers,) if gpu else (), cpu_expert_layers=0
    )
    if not between and layout.cache_tokens <= _LARGEST_SURVEY:
        return dry_run(workload, whole, gpus)
    small, large = between or (_LARGEST_SURVEY // 2, _LARGEST_SURVEY)
    low, high = (dry_run(workload, whole.changed(cache_tokens=n), gpus) for n in (small, large))
    share = (layout.cache_tokens - small) / max(large - small, 1)
    return Measurement(*_extrapolate(low, high, share))


def first_that_fits(
    workload: Workload,
    layouts: Sequence[Layout],
    gpus: Sequence[Gpu],
    budgets: Sequence[int],
    between: tuple[int, int] | None = None,
) -> Layout | None:
    """Returns the first layout that fits, with its GPU layers divided among the cards.

    Each layout must need less than the one before, since they are bisected. One that has no
    `layer_split` yet is to have every layer on the cards. `survey` explains `between`.
    """
    underestimates = [0] * len(gpus)

    def forecast(layout: Layout) -> tuple[Layout, list[int]] | None:
        """Returns the divided layout and each card's bytes, if it should fit."""
        surveys = [survey(workload, layout, gpu, between) for gpu in gpus]
        if not all(cache_type_works(layout, survey) for survey in surveys):
            return None
        sizes = _gpu_layer_sizes(layout, surveys[0])
        overheads = [
            gpu_budget.needs(survey, [gpu])[0] - sum(survey.layers) + underestimate
            for gpu, survey, underestimate in zip(gpus, surveys, underestimates, strict=True)
        ]
        free = [budget - overhead for budget, overhead in zip(budgets, overheads, strict=True)]
        split = divide(sizes, free)
        if split is None:
            return None
        bounds = zip(pairwise(accumulate(split, initial=0)), overheads, strict=True)
        totals = [sum(sizes[start:end]) + overhead for (start, end), overhead in bounds]
        return layout.changed(layer_split=split), totals

    index = 0
    while True:
        index = bisect_left(layouts, True, index, key=lambda each: forecast(each) is not None)
        if index == len(layouts) or not (promising := forecast(layouts[index])):
            return None
        layout, expected = promising
        measured = dry_run(workload, layout, gpus)
        if gpu_budget.fits(measured, gpus, budgets):
            return layout
        for card, need in enumerate(gpu_budget.needs(measured, gpus)):
            underestimates[card] += max(need - expected[card], 0)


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


def _gpu_layer_sizes(layout: Layout, survey: Measurement) -> list[int]:
    """Returns the bytes of each layer that is on a card, less its experts if they are not."""
    sizes = [
        size - (survey.experts[layer] if layer < layout.cpu_expert_layers else 0)
        for layer, size in enumerate(survey.layers)
    ]
    return sizes[-sum(layout.layer_split) :] if layout.layer_split else sizes


def _extrapolate(low: Any, high: Any, share: float) -> Any:
    """Moves every count in a nested tuple `share` of the way from `low` to `high`."""
    if isinstance(low, tuple):
        parts = [_extrapolate(a, b, share) for a, b in zip(low, high, strict=True)]
        return getattr(type(low), "_make", tuple)(parts)  # a named tuple keeps its type
    return low if low == high else low + round((high - low) * share)
