"""Shares out the nodes, and then the quota, among one namespace's models that may sleep.

A pod needs both: the quota must let it be created, and a node must take it. Each has a queue with
the same rules, and a model is held back if either queue says so.
"""

import math
from collections import Counter
from collections.abc import Mapping

from kubefit_operator.autoscale.model import QueueEntry, ScaledModel, Wait
from kubefit_operator.autoscale.sharing.queue import PlaceQueue, WaitingModel
from kubefit_operator.autoscale.snapshot import QUOTA, Resources, fits


def contested_places(models: list[ScaledModel]) -> set[str]:
    """Return the places that a queued model could use, and that these models use or just left."""
    queued = [model for model in models if model.wait and model.wait.node.is_queued]
    wanted = {node for model in queued for node in model.snapshot.usable_nodes}
    used = {pod.node for model in models for pod in model.snapshot.on_nodes}
    just_left = {model.last_node for model in models if model.gave_way}
    quota = {QUOTA for model in models if model.wait and model.wait.quota_limits}
    return (wanted & (used | just_left)) | quota


def share(
    models: list[ScaledModel], shareable: Mapping[str, Resources], now: float, turn_seconds: float
) -> None:
    """Make models give way to those that wait, and decide which are held back meanwhile."""
    on_nodes = {place: amounts for place, amounts in shareable.items() if place != QUOTA}
    in_quota = {place: amounts for place, amounts in shareable.items() if place == QUOTA}
    held_back = _NodeQueue(models, on_nodes, now, turn_seconds).serve()
    held_back |= _QuotaQueue(models, in_quota, now, turn_seconds).serve()
    for model in models:
        model.is_held_back = model in held_back


class _NodeQueue(PlaceQueue):
    def _entry(self, wait: Wait) -> QueueEntry:
        return wait.node

    def _usable_places(self, model: ScaledModel) -> set[str]:
        nodes = model.snapshot.usable_nodes
        is_untried = model.wait and not model.wait.node.is_queued and not model.gave_way
        if is_untried and not nodes <= self._shareable.keys():
            return set()  # the scheduler should first try the nodes that nobody contests
        return self._shareable.keys() & nodes


class _QuotaQueue(PlaceQueue):
    """The quota is one place that holds all of the namespace's pods, even pending ones."""

    def _entry(self, wait: Wait) -> QueueEntry:
        return wait.quota

    def _usable_places(self, model: ScaledModel) -> set[str]:
        return set(self._shareable)

    def serve(self) -> set[ScaledModel]:
        """Also hold a model back until the pods that give way to it have really gone.

        A ReplicaSet waits twice as long after each pod that the quota rejects, so it must not try
        before it can succeed.
        """
        held_back = super().serve()
        unused = Counter(self._shareable.get(QUOTA, ()))
        for snapshot in (model.snapshot for model in self._models):
            pending = [snapshot.requests] * snapshot.pending
            for requests in pending + [pod.requests for pod in snapshot.on_nodes]:
                unused.subtract(requests)
        for model, _, entry in self._waiting:
            entry.waits_for_turn &= not model.snapshot.pending  # the quota has admitted that pod
            if entry.waits_for_turn and not fits(model.snapshot.requests, unused):
                held_back.add(model)
        return held_back

    def _rank(self, waiting: WaitingModel) -> float:
        return math.inf if _no_node_takes(waiting.wait) else super()._rank(waiting)

    def _may_displace(self, waiting: WaitingModel) -> bool:
        if _no_node_takes(waiting.wait):
            return waiting.model.is_wanted(self._now, self._turn_seconds)
        return super()._may_displace(waiting)


def _no_node_takes(wait: Wait) -> bool:
    """Such a pod must not keep the quota from models that could serve."""
    return wait.no_node_came and not wait.node.waits_for_turn
