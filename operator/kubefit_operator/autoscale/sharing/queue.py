"""Serves a queue of waiting models, first come, first served.

Each model in turn is promised a place: one where its pod fits, or else one where others give way
to it. The queue is worked out afresh each time, from the pods as they are.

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

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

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


class WaitingModel(NamedTuple):
    model: ScaledModel
    wait: Wait
    entry: QueueEntry


class PlaceQueue(ABC):
    """One pass over the queue for one kind of place."""

    def __init__(
        self,
        models: list[ScaledModel],
        shareable: Mapping[str, Resources],
        now: float,
        turn_seconds: float,
    ) -> None:
        self._models, self._now, self._turn_seconds = models, now, turn_seconds
        self._occupants = [model for model in models if model.snapshot.on_nodes]
        self._waiting = [
            WaitingModel(model, model.wait, self._entry(model.wait))
            for model in models
            if model.wait and self._entry(model.wait).is_queued
        ]
        self._shareable = dict(shareable)
        for hidden_use in (waiting.entry.hidden_use for waiting in self._waiting):
            for place in hidden_use.keys() & shareable.keys():
                corrected = shareable[place] - hidden_use[place]
                self._shareable[place] = self._shareable[place] & corrected  # the lesser of each

        self._free = {place: Counter(amounts) for place, amounts in self._shareable.items()}
        """This is what each place has left, after the pods that stay and the promises so far."""
        for model in self._occupants:
            for pod in model.kept_pods:
                self._free_beside(pod).subtract(pod.requests)
        self._exposed: dict[str, Resources] = {}
        """The scheduler may find this much free in each place that is promised or reserved."""

    @abstractmethod
    def _entry(self, wait: Wait) -> QueueEntry:
        """Return a model's entry in this queue."""

    @abstractmethod
    def _usable_places(self, model: ScaledModel) -> set[str]:
        """Return the places of this queue that the model's pod could be put in."""

    def serve(self) -> set[ScaledModel]:
        """Find a place for each waiting model in order, and return the models to hold back."""
        in_order = sorted(self._waiting, key=self._rank)
        promised = {waiting.model for waiting in in_order if self._promise_place(waiting)}
        held_back = {m for m in self._models if m not in promised and self._could_jump_queue(m)}
        # With no pending pod, Kubernetes will never say that these do not fit. So they join now.
        for entry in (self._entry(model.wait) for model in held_back if model.wait):
            if not entry.is_queued:
                entry.is_queued = entry.waits_for_turn = True
        return held_back

    def _rank(self, waiting: WaitingModel) -> float:
        """Return the time at which the model counts as having arrived."""
        is_wanted = waiting.model.is_wanted(self._now, self._turn_seconds)
        return waiting.wait.since + (0 if is_wanted else _UNWANTED_DELAY_TURNS * self._turn_seconds)

    def _may_displace(self, waiting: WaitingModel) -> bool:
        """Return whether others should give way to it. If not, it takes only what falls free."""
        model = waiting.model
        doublings = max(0, model.interrupted_starts - 1)
        turns = min(_FIRST_BACK_OFF_TURNS * 2**doublings, _LONGEST_BACK_OFF_TURNS)
        backs_off = model.has_failed and self._now - waiting.wait.since < turns * self._turn_seconds
        return model.is_wanted(self._now, self._turn_seconds) or (
            model.owes_start and not backs_off
        )

    def _promise_place(self, waiting: WaitingModel) -> bool:
        """Return whether its pod fits somewhere, or will once the pods that give way have gone."""
        requests, entry = waiting.model.snapshot.requests, waiting.entry
        places = self._places_large_enough(waiting)
        entry.waits_for_turn = bool(places)
        if not places or not self._may_displace(waiting):
            entry.fits_since = None
            return False

        with_room = (place for place in places if fits(requests, self._free[place]))
        place = next(with_room, None) or self._make_room(waiting, places)
        if place:
            self._check_with_kubernetes(entry, place)
            self._exposed[place] = self._shareable[place]
            self._free[place].subtract(requests)
            return True

        entry.fits_since = None
        if self._now - waiting.wait.since >= self._turn_seconds:
            reserved = places[0]
            self._exposed.setdefault(reserved, Counter(self._free[reserved]))
            self._free[reserved].subtract(requests)
        return False

    def _places_large_enough(self, waiting: WaitingModel) -> list[str]:
        """Return the places where its pod would fit if every model that may sleep gave way."""
        model, ruled_out_at = waiting.model, waiting.entry.ruled_out_at
        places = [
            place
            for place in sorted(self._usable_places(model))
            if fits(model.snapshot.requests, self._shareable[place])
            and (place not in ruled_out_at or self._now - ruled_out_at[place] >= _RULED_OUT_SECONDS)
        ]
        has_files_there = model.snapshot.has_node_volume and model.last_node in places
        return [model.last_node] if has_files_there else places

    def _make_room(self, waiting: WaitingModel, places: list[str]) -> str | None:
        """Have other models give way in one of the places, and return it."""
        model, wait, entry = waiting
        if not entry.lacking and not model.is_held_back:
            return None  # Kubernetes has yet to say that the pod does not fit
        free = {place: self._free[place] for place in places}
        victims = choose_victims(model, wait, self._occupants, free, self._now, self._turn_seconds)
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
