"""Serves the waiters among one namespace's models that may sleep, first come, first served.

The kube-scheduler hands a freed card to any pending pod. So while room is being made for a waiter,
the others that could take it are held: they have no pending pod. A ResourceQuota is shared in the
same way and the same order, as if it were a single node.
"""

import math
from collections import Counter
from collections.abc import Mapping

from kubefit_operator.autoscale.model import Need, ScaledModel, Wait
from kubefit_operator.autoscale.sharing.rounds import Round
from kubefit_operator.autoscale.snapshot import QUOTA, Resources, fits


def contested(models: list[ScaledModel]) -> set[str]:
    """The places that a waiter could use, and in which these models have pods or just had one."""
    wanted = {node for m in models if m.wait and m.wait.node.in_line for node in m.seen.nodes}
    used = {pod.node for m in models for pod in (*m.seen.placed, *m.seen.draining)}
    nodes = wanted & (used | {m.home for m in models if m.gave_way})
    return nodes | {QUOTA} if any(m.wait and m.wait.limits for m in models) else nodes


def share(
    models: list[ScaledModel], room: Mapping[str, Resources], now: float, turn: float
) -> None:
    """`room` has what each contested place would have free without the pods of these models."""
    nodes = {place: free for place, free in room.items() if place != QUOTA}
    held = _NodeRound(models, nodes, now, turn).run()
    held |= _QuotaRound(models, {QUOTA: room[QUOTA]} if QUOTA in room else {}, now, turn).run()
    for model in models:
        model.held = model in held


class _NodeRound(Round):
    def _need(self, wait: Wait) -> Need:
        return wait.node

    def _usable(self, model: ScaledModel) -> set[str]:
        untried = model.wait and not model.wait.node.in_line and not model.gave_way
        if untried and not model.seen.nodes <= self._room.keys():
            return set()  # it may find a node of which nothing is known here
        return self._room.keys() & model.seen.nodes

    def _lacking(self, waiter: ScaledModel) -> frozenset[str]:
        return waiter.seen.lacking

    def _is_trying(self, waiter: ScaledModel) -> bool:
        return bool(waiter.seen.pending)


class _QuotaRound(Round):
    def run(self) -> set[ScaledModel]:
        """A ReplicaSet waits twice as long after each refusal, so it asks only once it can have."""
        held, unused = super().run(), Counter(self._room.get(QUOTA, ()))
        for seen in (model.seen for model in self._models):
            for takes in [p.takes for p in seen.placed + seen.draining] + [
                seen.needs
            ] * seen.pending:
                unused.subtract(takes)
        for waiter, wait in self._line:
            wait.quota.for_turn &= not waiter.seen.pending
            if wait.quota.for_turn and not fits(waiter.seen.needs, unused):
                held.add(waiter)
        return held

    def _need(self, wait: Wait) -> Need:
        return wait.quota

    def _usable(self, model: ScaledModel) -> set[str]:
        return set(self._room)

    def _lacking(self, waiter: ScaledModel) -> frozenset[str]:
        return frozenset(waiter.seen.quota)

    def _is_trying(self, waiter: ScaledModel) -> bool:
        return bool(waiter.seen.quota)

    def _rank(self, model: ScaledModel, wait: Wait) -> float:
        """A pod that no node takes must not keep the quota from those that could serve."""
        return math.inf if wait.in_vain and not wait.node.for_turn else super()._rank(model, wait)

    def _presses(self, waiter: ScaledModel, wait: Wait) -> bool:
        is_wanted = waiter.is_wanted(self._now, self._turn)
        is_hopeful = not wait.in_vain or wait.node.for_turn
        return is_wanted or (is_hopeful and super()._presses(waiter, wait))
