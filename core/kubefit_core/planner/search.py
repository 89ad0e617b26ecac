"""Finding the best layout that a set of cards holds, in few dry runs.

A dry run with every layer on one card gives each layer's size, from which any division of the
layers can be forecast. Forecasts only choose what to try: a layout counts once a dry run of that
very layout fits, and one that does not teaches the forecast by how much it was off.
"""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, TypeVar

from kubefit_core.memory import gpu_budget
from kubefit_core.memory.dry_run import Kernels, Measure, Measurement
from kubefit_core.offer import Gpu
from kubefit_core.plan import Layout
from kubefit_core.planner.split import divide

# A dry run keeps about 50 bytes for each cell, so a larger cache is forecast before it is tried.
_LARGEST_SURVEY = 1 << 20

Step = TypeVar("Step")


def needs(usage: Measurement, gpus: Sequence[Gpu]) -> list[int]:
    return [
        sum(buffers) + gpu_budget.gpu_reserve(gpu, scratch)
        for gpu, buffers, scratch in zip(gpus, usage.gpus, usage.scratch, strict=True)
    ]


def runs_well(layout: Layout, usage: Measurement) -> bool:
    """A quantized cache without flash attention would send all attention to the CPU."""
    return usage.flash_attention or layout.cache_type == "f16"


@dataclass(frozen=True)
class Search:
    measure: Measure
    layers: int

    def usage(self, layout: Layout, gpus: Sequence[Gpu]) -> Measurement:
        # Only the server knows of `context`, so layouts that differ in it share a dry run.
        layout = layout.model_copy(update={"context": layout.cache_tokens})
        return self.measure(layout, tuple(map(Kernels.of, gpus)))

    def survey(
        self, layout: Layout, gpu: Gpu | None, between: tuple[int, int] | None = None
    ) -> Measurement:
        """With every layer on that card, or on the CPU; forecast from two caches if given them."""
        if between is None and layout.cache_tokens > _LARGEST_SURVEY:
            between = _LARGEST_SURVEY // 2, _LARGEST_SURVEY
        whole = {"layer_split": (self.layers,) if gpu else (), "cpu_expert_layers": 0}
        gpus = [gpu] if gpu else []
        if between is None:
            return self.usage(layout.model_copy(update=whole), gpus)
        low, high = (
            self.usage(layout.model_copy(update=whole | {"cache_tokens": tokens}), gpus)
            for tokens in between
        )
        share = (layout.cache_tokens - between[0]) / max(between[1] - between[0], 1)
        forecast: Measurement = _blend(low, high, share)
        return forecast

    def first(
        self,
        steps: Sequence[Step],
        layout_at: Callable[[Step], Layout],
        gpus: Sequence[Gpu],
        budgets: Sequence[int],
        between: tuple[int, int] | None = None,
    ) -> tuple[Layout, Measurement] | None:
        """The first of ever smaller steps that fits, its GPU layers divided among the cards."""
        errors = [0] * len(gpus)

        def forecast(step: Step) -> tuple[Layout, list[int]] | None:
            layout = layout_at(step)
            surveys = [self.survey(layout, gpu, between) for gpu in gpus]
            if not all(runs_well(layout, survey) for survey in surveys):
                return None
            layers = _gpu_layers(layout, surveys[0])
            fixed = [
                needs(survey, [gpu])[0] - sum(survey.layers) + error
                for gpu, survey, error in zip(gpus, surveys, errors, strict=True)
            ]
            split = divide(layers, [a - b for a, b in zip(budgets, fixed, strict=True)])
            if split is None:
                return None
            parts = [sum(layers[a:b]) for a, b in pairwise(accumulate(split, initial=0))]
            totals = [a + b for a, b in zip(parts, fixed, strict=True)]
            return layout.model_copy(update={"layer_split": split}), totals

        index = 0
        while True:
            index = bisect_left(steps, True, index, key=lambda step: forecast(step) is not None)
            if index == len(steps) or not (found := forecast(steps[index])):
                return None
            layout, expected = found
            usage = self.usage(layout, gpus)
            actual = needs(usage, gpus)
            if all(need <= most for need, most in zip(actual, budgets, strict=True)):
                return layout, usage
            for card, need in enumerate(actual):
                errors[card] += max(need - expected[card], 0)


def _gpu_layers(layout: Layout, survey: Measurement) -> list[int]:
    sizes = [
        size - (survey.experts[layer] if layer < layout.cpu_expert_layers else 0)
        for layer, size in enumerate(survey.layers)
    ]
    return sizes[len(sizes) - sum(layout.layer_split) :]


def _blend(low: Any, high: Any, share: float) -> Any:
    """Every count in two nested tuples, `share` of the way from one to the other."""
    if isinstance(low, tuple):
        parts = [_blend(a, b, share) for a, b in zip(low, high, strict=True)]
        return getattr(type(low), "_make", tuple)(parts)
    return low if low == high else low + round((high - low) * share)
