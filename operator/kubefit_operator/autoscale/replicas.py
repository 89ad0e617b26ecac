"""How many replicas one model's load calls for, and when it sleeps."""

import math

from kubefit_operator.autoscale.model import QUIET_SECONDS, ScaledModel, Wait

POLL_SECONDS = 2

_STALE_SECONDS = 3 * POLL_SECONDS
# A queue seen in two readings in a row is more than a burst that would end before a pod had loaded.
_SURGE_SECONDS = 1.5 * POLL_SECONDS
# A replica goes only when the others would have been at most this full for the whole of a calm.
_COMFORTABLE = 0.75
_SHORTEST_CALM, _LONGEST_CALM = 30, 300


def follow(model: ScaledModel, now: float, turn: float) -> None:
    """Brings `replicas` up to date with what was last seen and read."""
    terms = model.seen.terms
    model.replicas = max(
        terms.min_replicas, min(model.replicas, terms.max_replicas), int(model.owes_start)
    )
    _keep_time(model, now)
    if model.serving:
        _scale(model, now)
    else:
        model.surge_since = model.calm_since = None
    if model.replicas and model.may_sleep and not model.owes_start and _unneeded(model, now, turn):
        model.sleep()


def reading_due(model: ScaledModel) -> float:
    """The earliest time at which a reading could change anything, while no other model waits."""
    terms = model.seen.terms
    if terms.max_replicas > max(1, terms.min_replicas):
        return -math.inf
    return model.active_at + max(terms.idle_seconds, QUIET_SECONDS) if model.may_sleep else math.inf


def is_overdue(model: ScaledModel, now: float) -> bool:
    """Whether it has waited too long for a node that no other model can give it."""
    wait = model.wait
    return bool(wait and not wait.for_turn and now - wait.hopeless_since >= model.seen.patience)


def _keep_time(model: ScaledModel, now: float) -> None:
    seen = model.seen
    serving = {pod.uid for pod in model.serving}
    model.readings = {uid: each for uid, each in model.readings.items() if uid in serving}
    if model.staying:
        model.wait, model.gave_way, model.home = None, False, model.staying[0].node
        model.placed_since = now if model.placed_since is None else model.placed_since
    elif model.replicas:
        wait = model.wait = model.wait or Wait(now, now)
        model.placed_since, wait.limits = None, seen.quota or wait.limits
        wait.node.in_line |= bool(seen.lacking)
        wait.quota.in_line |= bool(seen.quota)
        if wait.for_turn:
            wait.hopeless_since = now
        wait.in_vain |= bool(seen.pending) and is_overdue(model, now)
    if not serving:
        model.serving_since = None
        model.crashed |= seen.failing and bool(model.staying)
        # Asleep it would be called Ready, which a model that cannot wake is not.
        model.owes_start |= model.crashed or is_overdue(model, now)
        return
    model.serving_since = now if model.serving_since is None else model.serving_since
    model.crashed, model.interruptions = False, 0
    model.owes_start &= not seen.proven


def _scale(model: ScaledModel, now: float) -> None:
    terms, pods = model.seen.terms, model.activity(now - _STALE_SECONDS)
    if not pods:
        model.surge_since = model.calm_since = None
        return
    load = sum(pod.running + pod.waiting for pod in pods)
    needed = min(math.ceil(load / terms.concurrency), terms.max_replicas)
    comfortable = max(
        1, terms.min_replicas, math.ceil(load / (int(_COMFORTABLE * terms.concurrency) or 1))
    )

    # While a pod loads, the queue says nothing about whether that pod will be enough.
    if needed <= model.replicas or len(pods) < model.replicas:
        model.surge_since = None
    elif model.surge_since is None:
        model.surge_since = now
    elif now - model.surge_since >= _SURGE_SECONDS:
        model.replicas, model.surge_since = needed, None

    if comfortable >= model.replicas:
        model.calm_since = None
    elif model.calm_since is None:
        model.calm_since, model.peak = now, comfortable
    else:
        model.peak = max(model.peak, comfortable)
        if now - model.calm_since >= min(max(terms.idle_seconds, _SHORTEST_CALM), _LONGEST_CALM):
            model.replicas, model.calm_since = min(model.peak, model.replicas), None


def _unneeded(model: ScaledModel, now: float, turn: float) -> bool:
    if model.serving:
        idle = model.is_idle(model.seen.terms.idle_seconds, now - _STALE_SECONDS)
        return idle and not model.awaits_its_requests(now)
    # A pod that is loading may finish, and a pending one may be bringing a pool its node.
    wait = model.wait
    return bool(
        wait and wait.for_turn and now - wait.since > turn and not model.is_wanted(now, turn)
    )
