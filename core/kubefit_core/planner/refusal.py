"""Why nothing fits, and the nearest changes that do. Every suggestion is itself planned."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from kubefit_core import cards
from kubefit_core.memory import gpu_budget
from kubefit_core.memory.dry_run import Measure, UnsupportedError
from kubefit_core.offer import Gpu, Offer
from kubefit_core.planner.demand import Demand
from kubefit_core.planner.fit import Fit
from kubefit_core.planner.layouts import DEFAULT_CONCURRENCY, DEFAULT_CONTEXT
from kubefit_core.planner.placing import Placer
from kubefit_core.planner.search import runs_well
from kubefit_core.spec import GpuSpec
from kubefit_core.units import format_bytes

_SHORTEST_CONTEXT = 512
_CARDS_IN_A_NODE = 8
_COMMON = ("T4", "L4", "L40S", "H100", "H200", "B200")


def describe(products: Sequence[str]) -> str:
    counts = Counter(products)
    return " + ".join(f"{count} × {product}" for product, count in counts.items())


def _cards(gpus: Sequence[Gpu]) -> str:
    return describe([gpu.product for gpu in gpus])


def shortfall(placer: Placer, offers: Sequence[Offer]) -> str:
    sizing, least = placer.demand.sizing, placer.layouts.smallest()
    at = f"at context {least.context:,}"
    if least.cache_tokens != least.context:
        at += f" with a cache of {least.cache_tokens:,} tokens"
    if placed := [fit for offer in offers for fit in placer.placements(offer)]:
        fit = min(placed, key=lambda fit: fit.host_bytes - (fit.offer.host_bytes or 0))
        where = f"on {_cards(fit.gpus)}" if fit.gpus else "on the CPU"
        return f"{where} {at}, the model needs {next(fit.shortfalls(fit.offer))}"
    if sizing.placement == "cpu":
        return "there is no node to run on"
    choices = [(o, tuple(placer.cards(o)[: placer.most_cards(o)])) for o in offers]
    if not (choices := [(offer, gpus) for offer, gpus in choices if gpus]):
        products = sorted({gpu.product for offer in offers for gpu in offer.gpus})
        if not products:
            return "there is no GPU to run on"
        return f"gpu.products allows none of the cards there are: {', '.join(products)}"

    offer, gpus = max(choices, key=lambda choice: sum(placer.most_of(*choice)))
    survey = placer.search.survey(least, gpus[0])
    if not runs_well(least, survey):
        return (
            f"a {least.cache_type} cache needs flash attention, "
            f"which this model does not get on {gpus[0].product}"
        )
    weights, cache, compute = survey.gpus[0]
    working = sum(compute + gpu_budget.gpu_reserve(gpu, survey.scratch[0]) for gpu in gpus)
    needed, had = weights + cache + working, sum(placer.most_of(offer, gpus))
    share = "" if offer.sharing == "whole" else "a pod's share of "
    short = f"{format_bytes(needed - had)} short" if needed > had else "whole layers do not pack"
    if sizing.placement == "hybrid":
        short += ", and no division with the CPU fits both the cards and the host"
    return (
        f"{at}, the model needs {format_bytes(needed)} of GPU memory (weights "
        f"{format_bytes(weights)}, cache {format_bytes(cache)}, compute and reserve "
        f"{format_bytes(working)}) and {share}{_cards(gpus)} gives {format_bytes(had)}: {short}"
    )


def suggestions(demand: Demand, offers: Sequence[Offer], measure: Measure) -> tuple[str, ...]:
    """Each is one change to the spec, as `field: value`, or hardware to add."""
    trials = _Trials(demand, offers, measure)
    return tuple(chain(trials.smaller(), trials.other_cards(), trials.other_placements()))


class _Trials:
    def __init__(self, demand: Demand, offers: Sequence[Offer], measure: Measure) -> None:
        self.demand, self.offers, self.measure = demand, offers, measure
        self.sizing = demand.sizing

    def fit(self, offers: Sequence[Offer] | None = None, **changes: object) -> Fit | None:
        demand = replace(self.demand, sizing=self.sizing.model_copy(update=changes))
        placer = Placer(demand, self.measure)
        try:
            return next(filter(None, map(placer.fit, offers or self.offers)), None)
        except UnsupportedError:
            return None

    def largest(self, field: str, values: Sequence[int]) -> int | None:
        """Of falling values. The last is tried first, since mostly none helps."""
        if not values or not self.fit(None, **{field: values[-1]}):
            return None
        fits = bisect_left(values, True, key=lambda value: bool(self.fit(None, **{field: value})))
        return values[fits]

    def smaller(self) -> Iterator[str]:
        sizing, traits = self.sizing, self.demand.traits
        context, trained = sizing.context or DEFAULT_CONTEXT, traits.trained_context
        shorter = [trained] if 0 < trained < context else []
        shorter += _round_below(min(context, trained or context), _SHORTEST_CONTEXT)
        if found := self.largest("context", shorter):
            yield f"context: {found}"
        if sizing.cache_tokens:
            least = sizing.context or _SHORTEST_CONTEXT
            if found := self.largest(
                "cache_tokens", [*_round_below(sizing.cache_tokens, least + 1), least]
            ):
                yield f"cacheTokens: {found}"
        others = [kind for kind in ("f16", "q8_0", "q4_0") if kind != (sizing.cache_type or "f16")]
        if kind := next((kind for kind in others if self.fit(cache_type=kind)), None):
            yield f"cacheType: {kind}"
        fewer = _round_below(sizing.concurrency or DEFAULT_CONCURRENCY, 1)
        if found := self.largest("concurrency", fewer):
            yield f"concurrency: {found}"
        if sizing.cpu and (fit := self.fit(cpu=None)):
            cores = min(sizing.cpu, int(fit.offer.cores or 1))
            if cores and self.fit(cpu=cores):
                yield f"cpu: {cores}"

    def other_cards(self) -> Iterator[str]:
        if self.sizing.placement == "cpu":
            return
        limits = self.sizing.gpu or GpuSpec()

        def without(field: str) -> Fit | None:
            stated = getattr(limits, field)
            return self.fit(gpu=limits.model_copy(update={field: None})) if stated else None

        if fit := without("max_count"):
            yield f"gpu.maxCount: {len(fit.gpus)}"
        if fit := without("products"):
            yield f"gpu.products: [{', '.join(sorted({gpu.product for gpu in fit.gpus}))}]"
        if without("headroom"):
            yield 'gpu.headroom: "0"'
        # More of the largest card there is, else the smallest known product that would do.
        had = sorted((gpu for offer in self.offers for gpu in offer.gpus), key=gpu_budget.usable)[
            -1:
        ]
        known = sorted((g for g in cards.KNOWN if g.product in _COMMON), key=gpu_budget.usable)
        nodes = [(gpu, _CARDS_IN_A_NODE) for gpu in had] + [(gpu, 1) for gpu in known]
        nodes += [(gpu, _CARDS_IN_A_NODE) for gpu in known]
        ideas = [Offer(id="idea", gpus=(gpu,) * count) for gpu, count in nodes]
        fit = self.fit(ideas)
        if fit and all(_cards(fit.gpus) != _cards(o.gpus[: fit.units]) for o in self.offers):
            yield f"a node with {_cards(fit.gpus)}"

    def other_placements(self) -> Iterator[str]:
        placement = self.sizing.placement or "gpu"
        if placement == "gpu" and self.fit(placement="hybrid"):
            yield "placement: hybrid"
        elif placement != "cpu" and self.fit(placement="cpu"):
            yield "placement: cpu" + (", with gpu left out" if self.sizing.gpu else "")


def _round_below(start: int, least: int) -> list[int]:
    """Round numbers below `start`, four to each doubling, falling as far as `least`."""
    numbers = {
        (quarters << bit) // 4 for bit in range(start.bit_length()) for quarters in range(4, 8)
    }
    return sorted((number for number in numbers if least <= number < start), reverse=True)
