"""Serves a namespace's waiting models, first come, first served.

A pod needs the quota to let it be created, and a node to take it. Each of the two has a queue, in
which each model in order is promised a place: one where its pod fits, or else one where others give
way to it. The queues are worked out afresh each time, from the pods as they are.

We do not bind pods, and the scheduler hands a freed card to any pending pod. So while a place is
promised to one model, the others that could take it are *held back*: their Deployments ask for no
more pods than already have a node.

Three rules bend the order of arrival:

- A start that no request waits for, such as a new model's first, counts as two turns later.
- A model that has failed, and that no request waits for, displaces nobody for 10 turns. That
  doubles each time it gives way again, up to 320, so a broken model seldom stops a working one.
- A model that has waited for a turn reserves what falls free in one place. It may need several
  others to go, and smaller models would otherwise keep taking their places.

Our sums can be wrong, since the operator may not see every namespace and knows nothing of volumes.
Where Kubernetes goes on saying that a pod does not fit, it is believed.
"""

import math
from collections import Counter
from collections.abc import Mapping

from kubefit_operator.autoscale.model import QueueEntry, ScaledModel, Wait
from kubefit_operator.autoscale.sharing.victims import choose_victims, give_way
from kubefit_operator.autoscale.snapshot import QUOTA, PlacedPod, Resources, fits

_UNWANTED_DELAY_TURNS = 2
_FIRST_BACK_OFF_TURNS, _LONGEST_BACK_OFF_TURNS = 10, 320

# If Kubernetes lacks a resource for this long where we see it free, an unseen pod must have it.
_HIDDEN_USE_SECONDS = 3
# The scheduler tries a pod again within 10 s, and a new volume may take a little longer. If it has
# not placed the pod after this long, the place is ruled out for a while.
_BINDING_SECONDS = 30
_RULED_OUT_SECONDS = 600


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


class _NodeQueue:
    """This is one pass over the queue for the nodes."""

    def __init__(
        self,
        models: list[ScaledModel],
        shareable: Mapping[str, Resources],
        now: float,
        turn_seconds: float,
    ) -> None:
        self._models, self._now, self._turn_seconds = models, now, turn_seconds
        self._occupants = [model for model in models if model.snapshot.on_nodes]
        self._waiting = {m: m.wait for m in models if m.wait and self._entry(m.wait).is_queued}
        self._shareable = dict(shareable)
        for hidden_use in (self._entry(wait).hidden_use for wait in self._waiting.values()):
            for place in hidden_use.keys() & shareable.keys():
                corrected = shareable[place] - hidden_use[place]
                self._shareable[place] = corrected & self._shareable[place]  # the lesser of each

        self._free = {place: Counter(amounts) for place, amounts in self._shareable.items()}
        """This is what each place has left, after the pods that stay and the promises so far."""
        for model in self._occupants:
            for pod in model.kept_pods:
                self._free_beside(pod).subtract(pod.requests)
        self._exposed: dict[str, Resources] = {}
        """The scheduler may find this much free in each place that is promised or reserved."""

    def _entry(self, wait: Wait) -> QueueEntry:
        return wait.node

    def _usable_places(self, model: ScaledModel) -> set[str]:
        """Return the places that the model's pod could be put in."""
        nodes = model.snapshot.usable_nodes
        is_untried = model.wait and not model.wait.node.is_queued and not model.gave_way
        if is_untried and not nodes <= self._shareable.keys():
            return set()  # the scheduler should first try the nodes that nobody contests
        return self._shareable.keys() & nodes

    def serve(self) -> set[ScaledModel]:
        """Find a place for each waiting model in order, and return the models to hold back."""
        in_order = sorted(self._waiting, key=self._rank)
        promised = {model for model in in_order if self._promise_place(model)}
        held_back = {m for m in self._models if m not in promised and self._could_jump_queue(m)}
        # With no pending pod, Kubernetes will never say that these do not fit. So they join now.
        for entry in (self._entry(model.wait) for model in held_back if model.wait):
            if not entry.is_queued:
                entry.is_queued = entry.waits_for_turn = True
        return held_back

    def _rank(self, model: ScaledModel) -> float:
        """Return the time at which the model counts as having arrived."""
        turns = 0 if model.is_wanted(self._now, self._turn_seconds) else _UNWANTED_DELAY_TURNS
        return self._waiting[model].since + turns * self._turn_seconds

    def _may_displace(self, model: ScaledModel) -> bool:
        """Return whether others should give way to it. If not, it takes only what falls free."""
        if model.is_wanted(self._now, self._turn_seconds):
            return True
        doublings = max(0, model.interrupted_starts - 1)
        back_off = min(_FIRST_BACK_OFF_TURNS * 2**doublings, _LONGEST_BACK_OFF_TURNS)
        is_too_soon = self._now - self._waiting[model].since < back_off * self._turn_seconds
        return model.owes_start and not (model.has_failed and is_too_soon)

    def _promise_place(self, model: ScaledModel) -> bool:
        """Return whether its pod fits somewhere, or will once the pods that give way have gone."""
        requests, entry = model.snapshot.requests, self._entry(self._waiting[model])
        places = self._places_large_enough(model, entry)
        entry.waits_for_turn = bool(places)
        if not places or not self._may_displace(model):
            entry.fits_since = None
            return False

        with_room = (place for place in places if fits(requests, self._free[place]))
        place = next(with_room, None) or self._make_room(model, entry, places)
        if place:
            self._check_with_kubernetes(entry, place)
            self._exposed[place] = self._shareable[place]
            self._free[place].subtract(requests)
            return True

        entry.fits_since = None
        if self._now - self._waiting[model].since >= self._turn_seconds:
            # From now on it reserves what falls free in its first place.
            self._exposed.setdefault(places[0], Counter(self._free[places[0]]))
            self._free[places[0]].subtract(requests)
        return False

    def _places_large_enough(self, model: ScaledModel, entry: QueueEntry) -> list[str]:
        """Return the places where its pod would fit if every model that may sleep gave way."""
        places = [
            place
            for place in sorted(self._usable_places(model))
            if fits(model.snapshot.requests, self._shareable[place])
            and self._now - entry.ruled_out_at.get(place, -math.inf) >= _RULED_OUT_SECONDS
        ]
        has_files_there = model.snapshot.has_node_volume and model.last_node in places
        return [model.last_node] if has_files_there else places

    def _make_room(self, model: ScaledModel, entry: QueueEntry, places: list[str]) -> str | None:
        """Have other models give way in one of the places, and return it."""
        if not entry.lacking and not model.is_held_back:
            return None  # Kubernetes has yet to say that the pod does not fit
        free = {place: self._free[place] for place in places}
        victims = choose_victims(
            model, self._waiting[model], self._occupants, free, self._now, self._turn_seconds
        )
        if victims is None:
            return None
        for victim in victims.models:
            for pod in give_way(victim):
                self._free_beside(pod).update(pod.requests)
        return victims.place

    def _could_jump_queue(self, model: ScaledModel) -> bool:
        """Return whether a new pod of it could take what is promised or reserved for another."""
        requests = model.snapshot.requests
        return model.replicas > len(model.kept_pods) and any(
            fits(requests, self._exposed[place]) and not fits(requests, self._free[place])
            for place in self._usable_places(model) & self._exposed.keys()
        )

    def _check_with_kubernetes(self, entry: QueueEntry, place: str) -> None:
        """Correct our sums if Kubernetes does not use a place in which they say the pod fits."""
        pods_are_leaving = any(
            pod.is_in(place) and pod not in model.kept_pods
            for model in self._occupants
            for pod in model.snapshot.on_nodes
        )
        entry.others_have_left |= pods_are_leaving
        if pods_are_leaving or not entry.is_asking or entry.fits_since is None:
            entry.fits_since = self._now
        elif self._now - entry.fits_since >= _BINDING_SECONDS:
            entry.ruled_out_at[place], entry.fits_since = self._now, None
        elif self._now - entry.fits_since >= _HIDDEN_USE_SECONDS and not entry.others_have_left:
            seemed_free = Counter({name: self._free[place][name] for name in entry.lacking})
            entry.hidden_use[place] = entry.hidden_use.get(place) or seemed_free

    def _free_beside(self, pod: PlacedPod) -> Resources:
        """Return what is free in the pod's place, or a blank if that is not one of this queue's."""
        return self._free.get(QUOTA if QUOTA in self._free else pod.node, Counter())


class _QuotaQueue(_NodeQueue):
    """The quota is served as if it were one node with all of the namespace's pods, even pending."""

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
        for model, wait in self._waiting.items():
            wait.quota.waits_for_turn &= not model.snapshot.pending  # the quota admitted that pod
            if wait.quota.waits_for_turn and not fits(model.snapshot.requests, unused):
                held_back.add(model)
        return held_back

    def _rank(self, model: ScaledModel) -> float:
        return math.inf if _no_node_takes(self._waiting[model]) else super()._rank(model)

    def _may_displace(self, model: ScaledModel) -> bool:
        if _no_node_takes(self._waiting[model]):
            return model.is_wanted(self._now, self._turn_seconds)
        return super()._may_displace(model)


def _no_node_takes(wait: Wait) -> bool:
    """Such a pod must not keep the quota from models that could serve."""
    return wait.no_node_came and not wait.node.waits_for_turn
