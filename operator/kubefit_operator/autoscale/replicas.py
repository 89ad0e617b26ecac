"""Decides how many replicas one model's load calls for, and when the model sleeps.

The load is the requests that are running or waiting in its pods, and a replica takes as many as
the plan's concurrency. Scaling up is quick and scaling down is slow, because a pod takes long to
load. The two have different thresholds, so that a load near a replica's limit does not flap.

Nothing changes on missing or stale readings, so a pod that cannot be read is never taken for idle.

A sleeping model is reported as Ready, which promises that it can wake. So a model that is new, was
edited, has failed or found no node "owes a start": it stays awake until a pod of it has served.
"""

import math

from kubefit_operator.autoscale.model import QUIET_SECONDS, ScaledModel, Wait

POLL_SECONDS = 2

_STALE_SECONDS = 3 * POLL_SECONDS
# A queue seen in two readings in a row is more than a burst that would end before a pod had loaded.
_OVERLOAD_SECONDS = 1.5 * POLL_SECONDS
# A replica is removed once the others would have been at most this full for all of `idleAfter`,
# which for this purpose is taken to be between these bounds.
_COMFORTABLE_SHARE = 0.75
_LEAST_UNDERUSE_SECONDS, _MOST_UNDERUSE_SECONDS = 30, 300


def update(model: ScaledModel, now: float, turn_seconds: float) -> None:
    """Bring the model's replicas up to date with its snapshot and its pods' readings."""
    rules = model.snapshot.rules
    least = max(rules.min_replicas, 1 if model.owes_start else 0)
    model.replicas = max(least, min(model.replicas, rules.max_replicas))
    _track_placement(model, now)
    _track_serving(model, now)

    if pods := model.activity(read_since=now - _STALE_SECONDS):
        load = sum(pod.running + pod.waiting for pod in pods)
        _scale_up(model, load, now)
        _scale_down(model, load, now)
    else:
        model.overloaded_since = model.underused_since = None
    if _should_sleep(model, now, turn_seconds):
        model.sleep()


def next_useful_reading(model: ScaledModel) -> float:
    """Return the earliest time at which a reading could change the model's own replicas."""
    rules = model.snapshot.rules
    if rules.max_replicas > max(1, rules.min_replicas):
        return -math.inf
    if model.may_sleep:
        return model.last_used_at + max(rules.idle_seconds, QUIET_SECONDS)
    return math.inf


def _track_placement(model: ScaledModel, now: float) -> None:
    """Note when the model got a node, or else what it is waiting for."""
    if model.kept_pods:
        model.wait, model.gave_way = None, False
        model.last_node = model.kept_pods[0].node
        model.placed_since = now if model.placed_since is None else model.placed_since
    elif model.replicas:
        snapshot, model.placed_since = model.snapshot, None
        wait = model.wait = model.wait or Wait(since=now, patience_began=now)
        wait.quota_limits = snapshot.exceeded_quota or wait.quota_limits
        wait.node.observe(snapshot.lacking, is_asking=snapshot.pending > 0)
        wait.quota.observe(
            frozenset(snapshot.exceeded_quota), is_asking=bool(snapshot.exceeded_quota)
        )
        if model.waits_for_turn:
            wait.patience_began = now
        wait.no_node_came |= snapshot.pending > 0 and model.is_out_of_patience(now)


def _track_serving(model: ScaledModel, now: float) -> None:
    """Note when the model began to serve, and whether it owes a start."""
    ready = {pod.uid for pod in model.ready_pods}
    model.readings = {uid: reading for uid, reading in model.readings.items() if uid in ready}
    if ready:
        model.serving_since = now if model.serving_since is None else model.serving_since
        model.has_failed, model.interrupted_starts = False, 0
        model.owes_start &= not model.snapshot.newest_is_ready
    else:
        model.serving_since = None
        model.has_failed |= bool(model.snapshot.failure and model.kept_pods)
        model.owes_start |= model.has_failed or model.is_out_of_patience(now)


def _scale_up(model: ScaledModel, load: int, now: float) -> None:
    rules = model.snapshot.rules
    needed = min(math.ceil(load / rules.concurrency), rules.max_replicas)
    # While a pod loads, the queue says nothing about whether that pod will be enough.
    if needed <= model.replicas or len(model.ready_pods) < model.replicas:
        model.overloaded_since = None
    elif model.overloaded_since is None:
        model.overloaded_since = now
    elif now - model.overloaded_since >= _OVERLOAD_SECONDS:
        model.replicas, model.overloaded_since = needed, None


def _scale_down(model: ScaledModel, load: int, now: float) -> None:
    """This never removes the last replica, which only sleep does."""
    rules = model.snapshot.rules
    comfortable_load = max(1, int(_COMFORTABLE_SHARE * rules.concurrency))
    needed = max(1, rules.min_replicas, math.ceil(load / comfortable_load))
    if needed >= model.replicas:
        model.underused_since = None
    elif model.underused_since is None:
        model.underused_since, model.peak_needed = now, needed
    else:
        model.peak_needed = max(model.peak_needed, needed)
        delay = min(max(rules.idle_seconds, _LEAST_UNDERUSE_SECONDS), _MOST_UNDERUSE_SECONDS)
        if now - model.underused_since >= delay:
            model.replicas, model.underused_since = min(model.peak_needed, model.replicas), None


def _should_sleep(model: ScaledModel, now: float, turn_seconds: float) -> bool:
    if not model.replicas or not model.may_sleep or model.owes_start:
        return False
    if model.ready_pods:
        is_idle = model.is_idle(model.snapshot.rules.idle_seconds, read_since=now - _STALE_SECONDS)
        return is_idle and not model.awaits_its_requests(now)
    # It leaves the queue for a turn once nobody wants it any more. In any other wait it goes on:
    # a pod that is loading may finish, and a pending one may be bringing a pool its node.
    return (
        model.wait is not None
        and model.waits_for_turn
        and now - model.wait.since > turn_seconds
        and not model.is_wanted(now, turn_seconds)
    )
