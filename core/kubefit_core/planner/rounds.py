"""The context to plan for on each offer. After a shortage it is the last thing to give way."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubefit_core.correction import Correction
from kubefit_core.memory.dry_run import Measure
from kubefit_core.offer import Offer
from kubefit_core.planner.demand import Demand
from kubefit_core.planner.placing import Placer
from kubefit_core.tasks import TASKS


class Rounds:
    def __init__(self, demand: Demand, measure: Measure) -> None:
        """Raises if the model itself cannot keep a promise."""
        self._demand, self._measure = demand, measure
        self._first = Placer(demand, measure)
        least = self._first.layouts.smallest()
        self._ungrown = least.cache_tokens
        self._shorter: list[int] = []
        if demand.sizing.context or not demand.correction.learnt:
            return
        context = least.context
        if kept := demand.correction.context:
            trained = demand.traits.trained_context or least.context
            context = min(kept, trained, demand.sizing.cache_tokens or kept)
            self._first = self._at(context)
        shortest = TASKS[least.task].shortest_context
        self._shorter = list(range(shortest, context, shortest // 2))[::-1]

    @property
    def last_resort(self) -> Placer:
        return self._at(self._shorter[-1]) if self._shorter else self._first

    def among(self, offers: Sequence[Offer]) -> Iterator[tuple[Placer, Sequence[Offer]]]:
        """The offers that hold the whole context, and then the others, each at its longest."""
        yield self._first, offers
        if not self._shorter:
            return
        left = [offer for offer in offers if not self._first.fit(offer)]
        planned = len(left) < len(offers)
        uncorrected = Placer(replace(self._demand, correction=Correction()), self._measure)
        while True:
            if planned:  # a card too small from the start is no fallback for one that is busy
                left = [offer for offer in left if uncorrected.fit(offer)]
            if not (placer := self._longest(left)):
                return
            yield placer, left
            left, planned = [offer for offer in left if not placer.fit(offer)], True

    def _at(self, context: int) -> Placer:
        """A cache that only grew into spare room is not worth moving anything to the CPU."""
        return Placer(self._demand.at(context), self._measure, may_spill=context <= self._ungrown)

    def _longest(self, offers: Sequence[Offer]) -> Placer | None:
        def holds(context: int) -> bool:
            return any(map(self._at(context).fit, offers))

        if not holds(self._shorter[-1]):
            return None
        return self._at(self._shorter[bisect_left(self._shorter, True, key=holds)])
