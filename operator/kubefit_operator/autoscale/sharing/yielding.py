"""Who may be asked to give way to one waiter, and the least that must."""

from collections import Counter
from collections.abc import Mapping
from enum import IntEnum

from kubefit_operator.autoscale.model import QUIET_SECONDS, ScaledModel, Wait
from kubefit_operator.autoscale.snapshot import PlacedPod, Resources, fits

# A busy model is stopped only after a waiter has given it this long to fall idle.
_COURTESY_SECONDS = 5
_READING_SECONDS = 2  # for all holders to say when they were last used


class _Loss(IntEnum):
    """What is lost if a model gives way, the least first."""

    FAILING = 0
    IDLE = 1
    LOADING = 2
    BUSY = 3


Cost = tuple[_Loss, float]


def _cost(
    holder: ScaledModel, waiter: ScaledModel, wait: Wait, now: float, turn: float
) -> Cost | None:
    """None if it keeps its place."""
    if holder.serving_since is not None:
        if holder.awaits_its_requests(now):
            return None
        if holder.is_idle(QUIET_SECONDS, read_since=now - QUIET_SECONDS):
            return _Loss.IDLE, holder.active_at
        over = now - holder.serving_since >= turn
        waited = now - wait.since >= min(turn, _COURTESY_SECONDS)
        return (_Loss.BUSY, holder.serving_since) if over and waited else None
    since, wanted = holder.placed_since or 0, holder.is_wanted(now, turn)
    if holder.seen.failing:
        return (_Loss.FAILING, since) if not wanted or now - since >= turn else None
    # A first download may take an hour, which no request should wait for. Each try gets twice as
    # long as the last, so that one of them ends.
    over = now - since >= turn * 2**holder.interruptions
    return (_Loss.LOADING, since) if over and not wanted and waiter.is_wanted(now, turn) else None


def _enough(needs: Resources, node: str, free: Resources, leaving: list[ScaledModel]) -> bool:
    after = Counter(free)
    for pod in (pod for model in leaving for pod in model.staying if pod.is_in(node)):
        after.update(pod.takes)
    return fits(needs, after)


def victims(
    waiter: ScaledModel,
    wait: Wait,
    holders: list[ScaledModel],
    free: Mapping[str, Resources],
    now: float,
    turn: float,
) -> tuple[str, list[ScaledModel]] | None:
    """The node where room costs least, and the models that must leave it."""
    holders = [m for m in holders if any(pod.is_in(node) for pod in m.staying for node in free)]
    unread = any(m.serving and not m.activity(now - QUIET_SECONDS) for m in holders)
    if unread and now - wait.since < _READING_SECONDS:
        return None
    costs = {m: cost for m in holders if (cost := _cost(m, waiter, wait, now, turn))}
    cheapest_first = sorted(costs, key=costs.__getitem__)
    choices = []
    for node, resources in free.items():
        leaving = [m for m in cheapest_first if any(pod.is_in(node) for pod in m.staying)]
        if not leaving or not _enough(waiter.seen.needs, node, resources, leaving):
            continue
        for spared in reversed(leaving.copy()):
            others = [model for model in leaving if model is not spared]
            if _enough(waiter.seen.needs, node, resources, others):
                leaving = others
        loss, recency = costs[leaving[-1]]
        choices.append(((loss, len(leaving), recency), node, leaving))
    return min(choices, key=lambda choice: choice[0])[1:] if choices else None


def give_way(model: ScaledModel) -> tuple[PlacedPod, ...]:
    """It gives up one replica, and sleeps if that is its last. Returns the pods that go."""
    before = model.staying
    if fewer := min(model.replicas, len(before)) - 1:
        model.replicas = fewer
    else:
        model.interruptions += not model.serving
        model.gave_way = True
        model.sleep()
    return before[len(model.staying) :]
