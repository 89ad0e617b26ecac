"""Lets a few models at a time take a change that nobody asked of them, such as a new image.

A model keeps its turn until its new pods serve, so a bad release stops after the first few. While
it rolls, its Deployment says so, and a restart of the operator changes nothing. A sleeping model
waits for a turn like any other, and then starts once to try the change.
"""

from collections.abc import Callable
from itertools import islice

from kubefit_core.cluster.mirror import Key, Mirror, key_of
from kubefit_core.cluster.names import HOLD, UPGRADING, Object, annotation
from kubefit_operator.view import owner_of

HELD = f"An upgrade waits until the annotation {HOLD} is removed."
_WAITING = "An upgrade waits for other models to finish theirs."


def is_held(model: Object) -> bool:
    hold = model["metadata"].get("annotations", {}).get(HOLD, "false")
    return bool(hold.strip().lower() != "false")


class Upgrades:
    def __init__(self, deployments: Mirror, at_once: int, wake: Callable[[Key], None]) -> None:
        self._deployments, self._at_once, self._wake = deployments, at_once, wake
        self._starting: set[Key] = set()
        self._waiting: dict[Key, None] = {}

    def take_turn(self, model: Object, *, working: bool) -> str | None:
        """Returns why not, if it must wait. One that does not work has nothing to lose by it."""
        key = key_of(model)
        if is_held(model):
            return HELD
        if not working:
            return None
        if key not in (under_way := self._under_way()) and len(under_way) >= self._at_once:
            self._waiting[key] = None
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
        for key in islice(self._waiting, max(0, self._at_once - len(self._under_way()))):
            self._wake(key)

    def _under_way(self) -> set[Key]:
        return self._starting | set(map(owner_of, self._deployments.group(UPGRADING)))
