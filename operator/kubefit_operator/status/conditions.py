"""A model's conditions, from what one pass of `reconcile` found. Pure functions."""

from datetime import datetime

from kubefit_core.cluster.names import Object
from kubefit_operator.cluster.pods import shortage
from kubefit_operator.manifests.scheduling import SERVER
from kubefit_operator.planning import oom
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.records.stored import Stored
from kubefit_operator.state import Situation
from kubefit_operator.status import diagnosis

OWN = "Planned", "Ready", "Degraded"
"""The other two sum these up, under the names that Flux and other users of kstatus look for."""

_LONGEST_MESSAGE = 4096
_NEEDS_A_PERSON = {
    Reason.DOES_NOT_FIT,
    Reason.INVALID_SPEC,
    Reason.NAME_TAKEN,
    Reason.RECOVERY_FAILED,
}
_TRUE_WHEN = {
    "Planned": {Reason.FITS},
    "Ready": {Reason.SERVING, Reason.SLEEPING, Reason.WAKING},
    "Degraded": set(Reason) - {Reason.AS_SPECIFIED, Reason.NOT_SERVING},
    "Reconciling": set(Reason) - {Reason.SETTLED} - _NEEDS_A_PERSON,
    "Stalled": _NEEDS_A_PERSON,
}


def _planned(stored: Stored, upgrade: str | None) -> Finding:
    plan = stored.plan
    where = stored.plan_sites[0].cards(plan.units)
    parts = [f"{stored.memory} on {where}, with a context of {plan.context:,} tokens."]
    if plan.gpus and (plan.gpu_layers < plan.layers or plan.cpu_expert_layers):
        parts.append(
            f"On the CPU: {plan.layers - plan.gpu_layers} of {plan.layers} layers, and the experts "
            f"of {plan.cpu_expert_layers}."
        )
    return Finding(Reason.FITS, " ".join([*parts, upgrade] if upgrade else parts))


def trouble(now: Situation) -> Finding | None:
    """The first thing that keeps a pod of the newest template from serving."""
    if now.refusal:
        return Finding(Reason.CANNOT_START, diagnosis.refused(now.refusal))
    reason = Reason.STARTING if now.scaling and now.scaling.just_placed else Reason.CANNOT_START
    waiting = Finding(reason, now.not_set_up) if now.not_set_up else None
    return now.pods.trouble(SERVER) or waiting


def _ready(now: Situation, planned: Finding) -> Finding:
    if now.pods.ready and now.deployment.get("status", {}).get("availableReplicas"):
        return Finding(Reason.SERVING, "Requests are being answered.")
    if now.stored is None:
        return planned
    if now.replicas == 0:
        return Finding(Reason.SCALED_TO_ZERO, "replicas is 0.")
    starting = "The server is starting; `kubectl describe pod` and its log show how far it is."
    wrong = oom.failure(now) or trouble(now)
    # A restarted download that gets somewhere outranks the error that stopped the last one.
    if now.download and not (wrong and "(0%" in now.download):
        return Finding(Reason.STARTING, f"The server is {now.download}.")
    return wrong or Finding(Reason.STARTING, starting)


def _degraded(now: Situation, planned: Finding, ready: Finding) -> Finding:
    stored = now.stored
    if not stored or ready.reason not in _TRUE_WHEN["Ready"]:
        return Finding(Reason.NOT_SERVING, "See the Ready condition.")
    if failure := oom.failure(now):
        return failure
    if stored.recovery and stored.awaits_correction:
        return Finding(Reason.RECOVERING, f"{stored.recovery.cause} It is being planned again.")
    if planned.is_warning:
        message = f"The last plan is still being served. {planned.message}"
        return Finding(Reason.EDIT_NOT_APPLIED, message)
    if ready.reason == Reason.SERVING and (wrong := trouble(now)):
        if now.pods.outdated:
            return Finding(Reason.ROLLOUT_STUCK, f"Old pods are serving. {wrong.message}")
        count = f"{len(now.pods.ready)} of {now.replicas} replicas are ready."
        return Finding(Reason.REPLICAS_MISSING, f"{count} {wrong.message}")
    if account := oom.account(stored):
        ailing = any(shortage(pod, SERVER) for pod in now.pods.outdated)
        return Finding(Reason.RECOVERING if ailing else Reason.RECOVERED, account)
    if stored.plan != stored.plans[0]:
        message = (
            "The cards of the best plan were taken. Set kubefit.dev/refresh to try them again."
        )
        return Finding(Reason.FALLBACK_SHAPE, message)
    return Finding(Reason.AS_SPECIFIED, "Nothing differs from the spec or the best plan.")


def _progress(now: Situation, ready: Finding) -> Finding:
    if unfinished := oom.failure(now) or now.progress.finding:
        return unfinished
    # To sleep and to wake are no rollouts, unless it wakes to try an edit.
    dozes = ready.reason in (Reason.SLEEPING, Reason.WAKING)
    if dozes and now.scaling and not now.scaling.owes_start:
        return Finding(Reason.SETTLED, "It sleeps and wakes as the spec says.")
    if now.is_rolled_out and ready.reason != Reason.STARTING:
        return Finding(Reason.SETTLED, "Every replica is as the spec says.")
    return Finding(Reason.ROLLING_OUT, "Not every replica is ready and as the spec says.")


def _condition(model: Object, kind: str, finding: Finding, time: datetime) -> Object:
    state = str(finding.reason in _TRUE_WHEN[kind])
    before = model.get("status", {}).get("conditions", ())
    since = (
        c.get("lastTransitionTime") for c in before if (c["type"], c["status"]) == (kind, state)
    )
    return {
        "type": kind,
        "status": state,
        "reason": finding.reason.value,
        "message": finding.message[:_LONGEST_MESSAGE],
        "observedGeneration": model["metadata"]["generation"],
        "lastTransitionTime": next(since, None) or f"{time:%Y-%m-%dT%H:%M:%SZ}",
    }


def conditions(model: Object, now: Situation, time: datetime) -> list[Object]:
    planned = now.progress.finding or (now.stored and _planned(now.stored, now.upgrade))
    assert planned, "without a plan there is always a reason"
    ready = now.scaling.ready(_ready(now, planned)) if now.scaling else _ready(now, planned)
    progress = _progress(now, ready)
    not_stalled = Finding(Reason.NOT_STALLED, "The operator has not given up.")
    findings = {
        "Planned": planned,
        "Ready": ready,
        "Degraded": _degraded(now, planned, ready),
        "Reconciling": progress,
        "Stalled": progress if progress.reason in _NEEDS_A_PERSON else not_stalled,
    }
    return [_condition(model, kind, finding, time) for kind, finding in findings.items()]
