"""Lets a few models at a time take a change that nobody asked of them, such as a new image.

A model keeps its turn until its new pods serve, so a bad release stops after the first few. While
it rolls, its Deployment says so, and a restart of the operator changes nothing. A sleeping model
waits for a turn like any other, and then starts once to try the change.

That start may find no room for as long as other pods hold the cards, which says nothing about the
release. Such a model keeps its turn only against other sleepers, so that they are not all moved
to an untried release. Models that serve go ahead, as does a sleeper once a request has woken it.
"""

from collections.abc import Callable
from itertools import islice

from kubefit_core.cluster.mirror import Key, Mirror, key_of
from kubefit_core.cluster.names import HOLD, UPGRADING, Object, annotation
from kubefit_operator.cluster.cache import owner_of
from kubefit_operator.state import Situation

HELD = f"An upgrade waits until the annotation {HOLD} is removed."
_WAITING = "An upgrade waits for other models to finish theirs."

# The values of the annotation UPGRADING on the Deployment of a model that has a turn.
_ROLLING, _WITHOUT_ROOM = "true", "without-room"


def is_held(model: Object) -> bool:
    hold = model["metadata"].get("annotations", {}).get(HOLD, "false")
    return bool(hold.strip().lower() != "false")


def turn_annotation(now: Situation) -> str:
    """For the Deployment of a model that is in its turn."""
    return _WITHOUT_ROOM if now.scaling and now.scaling.lacks_only_room else _ROLLING


class Upgrades:
    def __init__(self, deployments: Mirror, at_once: int, wake: Callable[[Key], None]) -> None:
        self._deployments, self._at_once, self._wake = deployments, at_once, wake
        self._starting: set[Key] = set()
        self._waiting: dict[Key, bool] = {}
        """In order, each with whether it has a ready pod."""

    def take_turn(self, model: Object, *, working: bool, serving: bool) -> str | None:
        """Returns why not, if it must wait. One that does not work has nothing to lose by it."""
        key = key_of(model)
        if is_held(model):
            return HELD
        if not working:
            return None
        ahead = self._ahead(of_serving=serving)
        if key not in ahead and len(ahead) >= self._at_once:
            self._waiting[key] = serving
            return _WAITING
        self._starting.add(key)
        return None

    def has_turn(self, model: Object, deployment: Object) -> bool:
        began = key_of(model) in self._starting or annotation(deployment, UPGRADING)
        return bool(began) and not is_held(model)

    def leave(self, key: Key) -> None:
        """Before each pass, which may find that the model needs no turn any more."""
        self._waiting.pop(key, None)

    def call_next(self, after: Key, *, still_planning: bool) -> None:
        if not still_planning:
            self._starting.discard(after)
        for key in self._next(serving=True) + self._next(serving=False):
            self._wake(key)

    def _next(self, *, serving: bool) -> list[Key]:
        """The waiters of that kind for which there are turns."""
        free = self._at_once - len(self._ahead(of_serving=serving))
        waiters = (key for key, is_serving in self._waiting.items() if is_serving == serving)
        return list(islice(waiters, max(0, free)))

    def _ahead(self, *, of_serving: bool) -> set[Key]:
        """The models whose turns count against one that serves, or else against a sleeper."""
        return self._starting | {
            owner_of(deployment)
            for deployment in self._deployments.group(UPGRADING)
            if not of_serving or annotation(deployment, UPGRADING) != _WITHOUT_ROOM
        }
