"""The ways to place a model on one offer, the best first, and growing one into its cards."""

from collections.abc import Iterator
from dataclasses import replace

from kubefit_core import cards
from kubefit_core.memory import gpu_budget
from kubefit_core.memory.dry_run import Measure, Measurement
from kubefit_core.offer import Gpu, Offer
from kubefit_core.plan import Layout
from kubefit_core.planner.demand import Demand
from kubefit_core.planner.fit import Fit
from kubefit_core.planner.layouts import Layouts
from kubefit_core.planner.search import Search, needs, runs_well

MAX_CARDS = 16  # llama.cpp's limit
_LARGEST_HOST = 2 << 40  # assumed of a node whose memory is unknown
_GROWTH_SHARE = 0.99  # so that a card with a little less free than forecast still starts
_FORECAST_SPAN = 16  # growth is forecast from the least cache and one this many times larger


class Placer:
    def __init__(self, demand: Demand, measure: Measure, *, may_spill: bool = True) -> None:
        self.demand, self._may_spill = demand, may_spill
        self.layouts = Layouts(demand.traits, demand.sizing)
        self.search = Search(measure, demand.traits.layers)

    def cards(self, offer: Offer) -> list[Gpu]:
        """Those of the products allowed, the largest first."""
        wanted = self.demand.sizing.gpu and self.demand.sizing.gpu.products
        allowed = [
            gpu
            for gpu in offer.gpus
            if not wanted or any(cards.matches(name, gpu.product) for name in wanted)
        ]
        return sorted(allowed, key=gpu_budget.usable, reverse=True)

    def most_cards(self, offer: Offer) -> int:
        stated = self.demand.sizing.gpu and self.demand.sizing.gpu.max_count
        return min(len(self.cards(offer)), stated or MAX_CARDS, 1 if _shared(offer) else MAX_CARDS)

    def fit(self, offer: Offer) -> Fit | None:
        return next((fit for fit in self.placements(offer) if fit.node_holds), None)

    def placements(self, offer: Offer) -> Iterator[Fit]:
        """Each fits the offer's cards, though perhaps not its node."""
        if self.demand.sizing.placement == "cpu":
            for layout in self.layouts.modest() if not offer.gpus else ():
                fit = Fit(self.demand, offer, (), 0, layout, self.search.survey(layout, None))
                yield replace(fit, usage=self.search.usage(layout, ())) if fit.node_holds else fit
            return
        allowed, most = self.cards(offer), self.most_cards(offer)
        for count in range(1, most + 1):
            starts = reversed(range(len(allowed) - count + 1))
            for gpus in dict.fromkeys(tuple(allowed[start : start + count]) for start in starts):
                yield from self._wholly_on(offer, gpus)
        if self.demand.sizing.placement == "hybrid" and self._may_spill:
            for count in range(most, 0, -1):
                yield from self._spilled_from(offer, tuple(allowed[:count]))

    def grow(self, fit: Fit) -> Fit:
        """Only into cards of its own that hold the whole model."""
        if not _exclusive(fit.offer, fit.gpus) or fit.spilled:
            return fit
        least, caches = fit.layout.cache_tokens, self.layouts.grown_caches()
        if caches[0] == least:  # a longer context within the same cache costs only host memory
            context = self.layouts.grown(least).context
            longer = replace(fit, layout=fit.layout.model_copy(update={"context": context}))
            return longer if longer.node_holds else fit
        budgets = self.demand.budgets(fit.offer, fit.gpus, fit.units)
        budgets = [int(each * _GROWTH_SHARE) for each in budgets]
        between = least, min(caches[0], _FORECAST_SPAN * least)
        while found := self.search.first(
            caches,
            lambda tokens: self._whole(self.layouts.grown(tokens)),
            fit.gpus,
            budgets,
            between,
        ):
            grown = replace(fit, layout=found[0], usage=found[1])
            if grown.node_holds:
                return grown
            caches = [tokens for tokens in caches if tokens <= found[0].cache_tokens // 2]
        return fit

    def also_holds(self, best: Fit, other: Fit) -> bool:
        """Whether the cards and node of `other` take the very layout and requests of `best`."""
        usage = self.search.usage(best.layout, other.gpus)
        there = replace(other, layout=best.layout, usage=usage)
        budgets = self.demand.budgets(other.offer, other.gpus, other.units)
        return (
            all(a <= b for a, b in zip(needs(usage, other.gpus), budgets, strict=True))
            and runs_well(best.layout, usage)
            and usage.flash_attention == best.usage.flash_attention
            and there.forecast_bytes <= best.forecast_bytes
            and not any(best.shortfalls(other.offer))
        )

    def _whole(self, layout: Layout) -> Layout:
        return layout.model_copy(update={"layer_split": (self.search.layers,)})

    def _wholly_on(self, offer: Offer, gpus: tuple[Gpu, ...]) -> Iterator[Fit]:
        budgets = self.most_of(offer, gpus)
        if sum(budgets) < self.demand.traits.gpu_weights_bytes:
            return
        layouts = self.layouts.modest()
        # After a shortage on a shared card, the cache shrinks before more of the card is taken.
        if _exclusive(offer, gpus) or (_shared(offer) and self.demand.rooms(offer, gpus[0])):
            layouts = layouts[-1:]
        found = (self.search.first([layout], self._whole, gpus, budgets) for layout in layouts)
        fits = [self._fit(offer, gpus, *each) for each in found if each]
        # A larger cache is not worth the last slice of a card, which another model could have.
        if len(fits) > 1 and fits[1].units < fits[0].units == offer.slices:
            fits.reverse()
        yield from fits

    def _spilled_from(self, offer: Offer, gpus: tuple[Gpu, ...]) -> Iterator[Fit]:
        least, layers = self.layouts.smallest(), self.search.layers
        survey, budgets = self.search.survey(least, gpus[0]), self.most_of(offer, gpus)
        if sum(survey.layers) > sum(budgets) + (offer.host_bytes or _LARGEST_HOST):
            return
        moved = [layer + 1 for layer, size in enumerate(survey.experts) if size]
        steps = [(count, layers) for count in moved]
        steps += [(max(moved, default=0), count) for count in range(layers - 1, 0, -1)]

        def layout_at(step: tuple[int, int]) -> Layout:
            return least.model_copy(update={"cpu_expert_layers": step[0], "layer_split": step[1:]})

        found = self.search.first(steps, layout_at, gpus, budgets)
        if found and all(found[0].layer_split):  # else fewer cards will do
            yield self._fit(offer, gpus, *found)

    def most_of(self, offer: Offer, gpus: tuple[Gpu, ...]) -> list[int]:
        """The budgets of those cards, with as many slices as one pod may take."""
        return self.demand.budgets(offer, gpus, min(offer.max_slices, offer.slices))

    def _fit(self, offer: Offer, gpus: tuple[Gpu, ...], layout: Layout, usage: Measurement) -> Fit:
        units = len(gpus)
        while _shared(offer) and self.demand.budgets(offer, gpus, units) < needs(usage, gpus):
            units += 1
        return Fit(self.demand, offer, gpus, units, layout, usage)


def _shared(offer: Offer) -> bool:
    return offer.sharing != "whole"


def _exclusive(offer: Offer, gpus: tuple[Gpu, ...]) -> bool:
    return bool(gpus) and not _shared(offer) and not any(gpu.unified for gpu in gpus)
