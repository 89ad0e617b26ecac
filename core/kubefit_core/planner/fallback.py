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
from kubefit_core.offer import Offer
from kubefit_core.planner.placement import best_on
from kubefit_core.planner.workload import Workload
from kubefit_core.tasks import TASKS


def contexts(workload: Workload) -> list[Workload]:
    """Returns the workload at each context that it may have, the longest first.

    Raises UnsupportedError if the model itself cannot keep a promise.
    """
    smallest = workload.layouts.smallest()
    if workload.sizing.context or not workload.correction.learnt:
        return [workload]

    def at(context: int) -> Workload:
        # A context that only grew into spare memory is not worth moving anything to the CPU.
        return replace(
            workload.stating(context=context), may_spill=context <= smallest.cache_tokens
        )

    first, longest = workload, smallest.context
    if served := workload.correction.context:
        trained = workload.traits.trained_context or longest
        longest = min(served, trained, workload.sizing.cache_tokens or served)
        first = at(longest)
    shortest = TASKS[smallest.task].shortest_context
    return [first, *map(at, reversed(range(shortest, longest, shortest // 2)))]


def attempts(
    workload: Workload, offers: Sequence[Offer]
) -> Iterator[tuple[Workload, Sequence[Offer]]]:
    """Yields the workload at each context worth planning, with the offers that have no plan yet."""
    attempt, *shorter = contexts(workload)
    uncorrected = replace(workload, correction=Correction())

    def any_offer_holds(each: Workload) -> bool:
        return any(best_on(each, offer) for offer in offers)

    yield attempt, offers
    while shorter:
        left = [offer for offer in offers if not best_on(attempt, offer)]
        # Once there is a plan, a card that was too small from the start is no fallback for it.
        if len(left) < len(offers):
            left = [offer for offer in left if best_on(uncorrected, offer)]
        offers = left
        if not any_offer_holds(shorter[-1]):
            return
        attempt = shorter[bisect_left(shorter, True, key=any_offer_holds)]
        yield attempt, offers
