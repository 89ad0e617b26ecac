"""The contexts to plan for, in order.

Ordinarily there is one attempt, at the smallest layout. After a shortage, clients may already rely
on the context that was served, so it is the last thing to give way. The first attempt then keeps
that context, at the price of a smaller cache or more cards. Further attempts give the remaining
offers the longest context that each holds. They serve when nothing holds the whole context, or when
the cards that do stay taken. A context that the user stated is never shortened.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace

from kubefit_core.correction import Correction
from kubefit_core.memory.dry_run import Measure
from kubefit_core.offer import Offer
from kubefit_core.planner.placement import Placer
from kubefit_core.planner.workload import Workload
from kubefit_core.tasks import TASKS


class ContextFallback:
    def __init__(self, workload: Workload, measure: Measure) -> None:
        """Raises UnsupportedError if the model itself cannot keep a promise."""
        self._workload, self._measure = workload, measure
        self._first = Placer(workload, measure)
        self._smallest = self._first.layouts.smallest()
        self._shorter: Sequence[int] = ()
        """The contexts to fall back on, the longest first."""
        if workload.sizing.context or not workload.correction.learnt:
            return
        context = self._smallest.context
        if served := workload.correction.context:
            trained = workload.traits.trained_context or context
            context = min(served, trained, workload.sizing.cache_tokens or served)
            self._first = self._placer_at(context)
        shortest = TASKS[self._smallest.task].shortest_context
        self._shorter = range(shortest, context, shortest // 2)[::-1]

    @property
    def last_resort(self) -> Placer:
        """The placer for the shortest context, whose shortfall a refusal reports."""
        return self._placer_at(self._shorter[-1]) if self._shorter else self._first

    def attempts(self, offers: Sequence[Offer]) -> Iterator[tuple[Placer, Sequence[Offer]]]:
        """Yields a placer for each context in turn, with the offers that have no plan yet."""
        yield self._first, offers
        if not self._shorter:
            return
        uncorrected = Placer(replace(self._workload, correction=Correction()), self._measure)
        placer: Placer | None = self._first
        while placer:
            left = [offer for offer in offers if not placer.best_on(offer)]
            # Once there is a plan, a card that was too small from the start is no fallback for it.
            if len(left) < len(offers):
                left = [offer for offer in left if uncorrected.best_on(offer)]
            offers, placer = left, self._longest(left)
            if placer:
                yield placer, offers

    def _placer_at(self, context: int) -> Placer:
        # A context that only grew into spare memory is not worth moving anything to the CPU.
        may_spill = context <= self._smallest.cache_tokens
        return Placer(self._workload.stating(context=context), self._measure, may_spill=may_spill)

    def _longest(self, offers: Sequence[Offer]) -> Placer | None:
        """Returns the placer for the longest of the shorter contexts that any offer holds."""

        def holds(context: int) -> bool:
            return any(map(self._placer_at(context).best_on, offers))

        if not holds(self._shorter[-1]):
            return None
        return self._placer_at(self._shorter[bisect_left(self._shorter, True, key=holds)])
