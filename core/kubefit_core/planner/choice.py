"""Choosing among offers: the planner proper, a pure function over a measuring callback."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from kubefit_core.memory.dry_run import Measure, UnsupportedError
from kubefit_core.offer import Offer
from kubefit_core.plan import Plan, Refusal
from kubefit_core.planner.demand import Demand
from kubefit_core.planner.fit import Fit
from kubefit_core.planner.placing import Placer
from kubefit_core.planner.refusal import shortfall, suggestions
from kubefit_core.planner.rounds import Rounds
from kubefit_core.units import GIB

MOST_PLANS = 8


def choose(
    demand: Demand, offers: Sequence[Offer], measure: Measure, most: int = MOST_PLANS
) -> list[Plan] | Refusal:
    """A plan for each shape that fits, the best first. Among equals, the earlier offer wins."""
    try:
        rounds = Rounds(demand, measure)
        plans = (plan for placer, some in rounds.among(offers) for plan in _plans(placer, some))
        if found := list(islice(plans, most)):
            return found
        reason = shortfall(rounds.last_resort, offers)
    except UnsupportedError as error:
        reason = str(error)
    if learnt := demand.correction.learnt:
        reason = f"running out of memory showed that {learnt}; so {reason}"
    edited = replace(demand, correction=demand.correction.for_new_sizing())
    return Refusal(reason=reason, suggestions=suggestions(edited, offers, measure))


def _plans(placer: Placer, offers: Sequence[Offer]) -> Iterator[Plan]:
    fits = sorted(filter(None, map(placer.fit, offers)), key=_rank)
    while fits:
        first, *others = fits
        best = placer.grow(first)
        holding, fits = [first.offer], []
        for other in others:
            if _shape(other) == _shape(first) and placer.also_holds(best, other):
                holding.append(other.offer)
            else:
                fits.append(other)
        yield best.plan(holding)


def _shape(fit: Fit) -> tuple[object, ...]:
    return fit.offer.resource, fit.offer.sharing, fit.offer.slices, fit.units


def _rank(fit: Fit) -> tuple[float, ...]:
    if not fit.gpus:
        return -fit.extra_host_bytes, -fit.layout.cache_tokens, fit.offer.host_bytes or math.inf
    share = 1 if fit.offer.sharing == "whole" else fit.units / fit.offer.slices
    # In whole GiB, so that an L4 and an A10G are equals and the order of the offers decides.
    size = share * sum(round(gpu.total_bytes / GIB) for gpu in fit.gpus)
    return fit.usage.host.weights if fit.spilled else 0, len(fit.gpus), size, -fit.extra_host_bytes
