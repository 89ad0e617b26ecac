"""Lets a few models at a time take a change that nobody asked of them, such as a new image.

A model keeps its slot until its new pods serve, so a bad release stops after the first few. While
it rolls, its Deployment says so, and a restart of the operator changes nothing. A sleeping model
waits for a slot like any other, and then starts once to try the change.

That start may find no room for as long as other pods hold the cards, which says nothing about the
release. Such a model keeps its slot only against other sleepers, so that they are not all moved
to an untried release. Models that serve go ahead, as does a sleeper once a request has woken it.
"""

from collections.abc import Callable
from itertools import islice

from kubefit_core.cluster.mirror import Mirror
from kubefit_core.cluster.names import HOLD, UPGRADING, Key, Object, annotation, key_of, owner_of
from kubefit_operator.state import Outcome, UpgradeWait

# The values of the annotation UPGRADING on the Deployment of a model that has a slot.
_ROLLING, _WITHOUT_ROOM = "true", "without-room"


def is_held(model: Object) -> bool:
    hold = model["metadata"].get("annotations", {}).get(HOLD, "false")
    return bool(hold.strip().lower() != "false")


def slot_annotation(outcome: Outcome) -> str:
    """Returns the value of UPGRADING, which is empty once the old pods are gone and one serves."""
    is_rolling = outcome.pods.outdated or (outcome.replicas > 0 and not outcome.pods.ready)
    if not (outcome.has_upgrade_slot and is_rolling):
        return ""
    return _WITHOUT_ROOM if outcome.scaling and outcome.scaling.lacks_only_room else _ROLLING


class UpgradeSlots:
    def __init__(self, deployments: Mirror, slots: int, wake: Callable[[Key], None]) -> None:
        self._deployments, self._slots, self._wake = deployments, slots, wake
        self._starting: set[Key] = set()
        """The models that have taken a slot, and whose Deployment does not say so yet."""
        self._waiting: dict[Key, bool] = {}
        """The models that found no slot, in order, each with whether it has a ready pod."""

    def take(self, model: Object, *, working: bool, serving: bool) -> UpgradeWait | None:
        """Returns why the model must wait, if it must. One that does not work needs no slot."""
        key = key_of(model)
        if is_held(model):
            return UpgradeWait.HELD
        if not working:
            return None
        holders = self._holders(against_serving=serving)
        if key not in holders and len(holders) >= self._slots:
            self._waiting[key] = serving
            return UpgradeWait.NO_SLOT
        self._starting.add(key)
        return None

    def has_slot(self, model: Object, deployment: Object) -> bool:
        began = key_of(model) in self._starting or annotation(deployment, UPGRADING)
        return bool(began) and not is_held(model)

    def stop_waiting(self, key: Key) -> None:
        """Each pass begins with this, since it may find that the model needs no slot any more."""
        self._waiting.pop(key, None)

    def wake_next(self, after: Key, *, still_planning: bool) -> None:
        """Each pass ends with this. It wakes the models for which there are slots now."""
        if not still_planning:
            self._starting.discard(after)
        for serving in (True, False):
            free = self._slots - len(self._holders(against_serving=serving))
            waiters = (key for key, is_serving in self._waiting.items() if is_serving == serving)
            for key in islice(waiters, max(0, free)):
                self._wake(key)

    def _holders(self, *, against_serving: bool) -> set[Key]:
        """Returns the models whose slots count against one that serves, or else a sleeper."""
        return self._starting | {
            owner_of(deployment)
            for deployment in self._deployments.group(UPGRADING)
            if not against_serving or annotation(deployment, UPGRADING) != _WITHOUT_ROOM
        }
