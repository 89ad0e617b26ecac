"""Hands out room along the line of waiters, and finds the models that must be held meanwhile."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Mapping

from kubefit_operator.autoscale.model import Need, ScaledModel, Wait
from kubefit_operator.autoscale.sharing.yielding import give_way, victims
from kubefit_operator.autoscale.snapshot import QUOTA, PlacedPod, Resources, fits

_VERDICT_SECONDS = 3  # after which Kubernetes' refusal outranks our own sums
# The scheduler tries a pod again within 10 s, and a new volume may take a little longer.
_BINDING_SECONDS = 30
_REFUSAL_SECONDS = 600
_START_TURNS = 2  # by which a start that no request waits for is put back in the line
# Before a model that failed and that nobody wants may displace another. It doubles with each try.
_CRASH_TURNS, _MOST_CRASH_TURNS = 10, 320


class Round(ABC):
    def __init__(
        self, models: list[ScaledModel], room: Mapping[str, Resources], now: float, turn: float
    ) -> None:
        self._models, self._now, self._turn = models, now, turn
        self._line = [(m, m.wait) for m in models if m.wait and self._need(m.wait).in_line]
        self._holders = [model for model in models if model.seen.placed or model.seen.draining]
        self._room = dict(room)
        for _, wait in self._line:
            hidden = self._need(wait).hidden
            for place in hidden.keys() & room.keys():
                self._room[place] = self._room[place] & (room[place] - hidden[place])
        self._free = {place: Counter(resources) for place, resources in self._room.items()}
        for pod in (pod for model in self._holders for pod in model.staying):
            self._free_around(pod).subtract(pod.takes)
        self._lure: dict[str, Resources] = {}
        """What a pod could find free in each place that is spoken for."""

    @abstractmethod
    def _need(self, wait: Wait) -> Need: ...

    @abstractmethod
    def _usable(self, model: ScaledModel) -> set[str]:
        """The places of this round that its pod could take."""

    @abstractmethod
    def _lacking(self, waiter: ScaledModel) -> frozenset[str]:
        """The resources for want of which Kubernetes is refusing it such a place."""

    def run(self) -> set[ScaledModel]:
        """Returns the models to hold."""
        line = sorted(self._line, key=lambda entry: self._rank(*entry))
        promised = {waiter for waiter, wait in line if self._serve(waiter, wait)}
        held = {m for m in self._models if m not in promised and self._could_jump_the_line(m)}
        for need in (self._need(model.wait) for model in held if model.wait):
            if not need.in_line:
                need.in_line = need.for_turn = True
        return held

    def _rank(self, model: ScaledModel, wait: Wait) -> float:
        is_wanted = model.is_wanted(self._now, self._turn)
        return wait.since + (0 if is_wanted else _START_TURNS * self._turn)

    def _serve(self, waiter: ScaledModel, wait: Wait) -> bool:
        """Returns whether there is room for it, or will be once the pods that are going have."""
        needs, need = waiter.seen.needs, self._need(wait)
        places = self._candidates(waiter, need)
        need.for_turn = bool(places)
        if not places or not self._presses(waiter, wait):
            need.fits_since = None
            return False
        place = next((place for place in places if fits(needs, self._free[place])), None)
        if place := place or self._make_room(waiter, wait, places):
            self._check_with_kubernetes(waiter, need, place)
            self._lure[place] = self._room[place]
            self._free[place].subtract(needs)
            return True
        need.fits_since = None
        if self._now - wait.since >= self._turn:
            # It may need several to go, and smaller models must not keep taking their places.
            self._lure.setdefault(places[0], Counter(self._free[places[0]]))
            self._free[places[0]].subtract(needs)
        return False

    def _could_jump_the_line(self, model: ScaledModel) -> bool:
        needs = model.seen.needs
        return model.replicas > len(model.staying) and any(
            fits(needs, self._lure[place]) and not fits(needs, self._free[place])
            for place in self._usable(model) & self._lure.keys()
        )

    def _candidates(self, waiter: ScaledModel, need: Need) -> list[str]:
        """The places where giving way would help."""
        refused = {place for place, at in need.refused.items() if self._now - at < _REFUSAL_SECONDS}
        usable = self._usable(waiter) - refused
        places = sorted(place for place in usable if fits(waiter.seen.needs, self._room[place]))
        return [waiter.home] if waiter.seen.tied and waiter.home in places else places

    def _presses(self, waiter: ScaledModel, wait: Wait) -> bool:
        """Whether others should give way to it. If not, it takes what falls free."""
        rest = min(_CRASH_TURNS << max(0, waiter.interruptions - 1), _MOST_CRASH_TURNS)
        rested = not waiter.crashed or self._now - wait.since >= rest * self._turn
        return waiter.is_wanted(self._now, self._turn) or (waiter.owes_start and rested)

    def _make_room(self, waiter: ScaledModel, wait: Wait, places: list[str]) -> str | None:
        free = {place: self._free[place] for place in places}
        choice = victims(waiter, wait, self._holders, free, self._now, self._turn)
        if not choice or not (self._lacking(waiter) or waiter.held):
            return None
        place, leaving = choice
        for pod in (pod for model in leaving for pod in give_way(model)):
            self._free_around(pod).update(pod.takes)
        return place

    def _free_around(self, pod: PlacedPod) -> Resources:
        return self._free.get(QUOTA, self._free.get(pod.node, Counter()))

    def _check_with_kubernetes(self, waiter: ScaledModel, need: Need, place: str) -> None:
        """It may know of pods that we do not see, or of a volume that is elsewhere."""
        going = any(
            pod.is_in(place) and pod not in model.staying
            for model in self._holders
            for pod in (*model.seen.placed, *model.seen.draining)
        )
        need.room_was_made |= going
        if going or need.fits_since is None or not self._is_trying(waiter):
            need.fits_since = self._now
        elif self._now - need.fits_since >= _BINDING_SECONDS:
            need.refused[place], need.fits_since = self._now, None
        elif self._now - need.fits_since >= _VERDICT_SECONDS and not need.room_was_made:
            taken = Counter({name: self._free[place][name] for name in self._lacking(waiter)})
            need.hidden[place] = need.hidden.get(place) or taken

    @abstractmethod
    def _is_trying(self, waiter: ScaledModel) -> bool:
        """Whether Kubernetes is being asked for such a place."""
