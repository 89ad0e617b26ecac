"""Chooses the models that give way to one waiting model.

A model that holds a place gives way as follows, the cheapest first:

- One that is failing goes at once, or after a turn if requests are waiting for it.
- One that is idle goes at once, the least recently used first.
- One that is still loading, with no request waiting for it, goes after a turn, and only for a
  request. A first download may take an hour, which no request should wait for. Each further try
  gets twice as long, so that one of them ends.
- One that is busy goes after a turn of serving, and only once the other has waited a few seconds
  for it to fall idle. Its pod finishes the requests that it has.

A model that has just woken keeps its place until it has taken the requests that woke it. Nobody
gives way in vain: the victims are of one place, are enough together, and none could be spared.
"""

from collections import Counter
from collections.abc import Mapping
from enum import IntEnum
from typing import NamedTuple

from kubefit_operator.autoscale.model import QUIET_SECONDS, ScaledModel, Wait
from kubefit_operator.autoscale.snapshot import PlacedPod, Resources, fits

_CHANCE_TO_IDLE_SECONDS = 5
_READING_SECONDS = 2  # how long to wait for every model to say when it was last used

_Loss = IntEnum("_Loss", "FAILING IDLE LOADING BUSY")


class _Cost(NamedTuple):
    """What is lost if a model gives way. Of two equal losses, the older goes first."""

    loss: _Loss
    since: float


class Victims(NamedTuple):
    cost: tuple[_Loss, int, float]
    """Choices compare by the worst loss among the models, then their number, then its age."""
    place: str
    models: list[ScaledModel]


def choose_victims(
    model: ScaledModel,
    wait: Wait,
    occupants: list[ScaledModel],
    free: Mapping[str, Resources],
    now: float,
    turn_seconds: float,
) -> Victims | None:
    """Return the cheapest way to make room for the model in one of the places of `free`."""
    waited = now - wait.since
    in_the_way = [other for other in occupants if any(_pods_in(place, other) for place in free)]
    unread = any(m.ready_pods and not m.activity(now - QUIET_SECONDS) for m in in_the_way)
    if unread and waited < _READING_SECONDS:
        return None

    for_request = model.is_wanted(now, turn_seconds)
    costs = {
        other: cost
        for other in in_the_way
        if (cost := _cost(other, now, turn_seconds, waited=waited, for_request=for_request))
    }
    choices = []
    for place in free:
        cheapest_first = [m for m in sorted(costs, key=costs.__getitem__) if _pods_in(place, m)]
        if models := _just_enough(cheapest_first, model.snapshot.requests, place, free[place]):
            worst = costs[models[-1]]
            choices.append(Victims((worst.loss, len(models), worst.since), place, models))
    return min(choices, default=None)


def give_way(model: ScaledModel) -> list[PlacedPod]:
    """Take a replica from the model, which sleeps if that is its last. Return the pods that go."""
    before = model.kept_pods
    model.replicas = min(model.replicas, len(before)) - 1
    if not model.replicas:
        model.interrupted_starts += 0 if model.ready_pods else 1
        model.gave_way = True
        model.sleep()
    return before[len(model.kept_pods) :]


def _cost(
    occupant: ScaledModel, now: float, turn_seconds: float, *, waited: float, for_request: bool
) -> _Cost | None:
    """Return None if it keeps its place. The last two arguments describe the model that waits."""
    if occupant.serving_since is not None:
        if occupant.awaits_its_requests(now):
            return None
        if occupant.is_idle(QUIET_SECONDS, read_since=now - QUIET_SECONDS):
            return _Cost(_Loss.IDLE, occupant.last_used_at)
        had_turn = now - occupant.serving_since >= turn_seconds
        had_chance = waited >= min(turn_seconds, _CHANCE_TO_IDLE_SECONDS)
        return _Cost(_Loss.BUSY, occupant.serving_since) if had_turn and had_chance else None

    since, is_wanted = occupant.placed_since or 0, occupant.is_wanted(now, turn_seconds)
    if occupant.snapshot.failure:
        had_turn = now - since >= turn_seconds
        return _Cost(_Loss.FAILING, since) if had_turn or not is_wanted else None
    had_turn = now - since >= turn_seconds * 2**occupant.interrupted_starts
    return _Cost(_Loss.LOADING, since) if had_turn and for_request and not is_wanted else None


def _pods_in(place: str, model: ScaledModel) -> list[PlacedPod]:
    return [pod for pod in model.kept_pods if pod.is_in(place)]


def _just_enough(
    cheapest_first: list[ScaledModel], requests: Resources, place: str, free: Resources
) -> list[ScaledModel]:
    """Spare all that can be spared, the dearest first. Return none if all are not enough."""

    def are_enough(models: list[ScaledModel]) -> bool:
        freed = Counter(free)
        for pod in (pod for model in models for pod in _pods_in(place, model)):
            freed.update(pod.requests)
        return fits(requests, freed)

    victims = cheapest_first if are_enough(cheapest_first) else []
    for spared in reversed(victims):
        others = [model for model in victims if model is not spared]
        if are_enough(others):
            victims = others
    return victims
