"""A model's conditions, from what a pass observed and decided. Pure functions.

Each condition has a function that returns its reason and message, the most pressing case first.
Whether the condition is True follows from the reason alone. No message holds a time or a counter
of seconds, so a model at rest causes no write.
"""

from kubefit_core.cluster.names import Object
from kubefit_operator.cluster import diagnosis
from kubefit_operator.cluster.polling import Startup
from kubefit_operator.planning import oom
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.state import Observed, Outcome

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


def conditions(observed: Observed, outcome: Outcome, startup: Startup) -> list[Object]:
    planned = outcome.planning.finding or _fits(outcome)
    trouble = _trouble(observed, outcome, startup)
    ready = _ready(observed, outcome, startup, planned, trouble)
    if outcome.scaling:
        ready = outcome.scaling.ready(ready)
    reconciling = _reconciling(outcome, ready)
    not_stalled = Finding(Reason.NOT_STALLED, "The operator has not given up.")
    findings = {
        "Planned": planned,
        "Ready": ready,
        "Degraded": _degraded(outcome, planned, ready, trouble),
        "Reconciling": reconciling,
        "Stalled": reconciling if reconciling.reason in _NEEDS_A_PERSON else not_stalled,
    }
    return [_condition(observed, kind, finding) for kind, finding in findings.items()]


def _fits(outcome: Outcome) -> Finding:
    assert outcome.stored, "without a plan, planning always has a finding"
    stored, plan = outcome.stored, outcome.stored.plan
    parts = [f"{stored.memory} on {stored.cards}, with a context of {plan.context:,} tokens."]
    if plan.gpus and (plan.gpu_layers < plan.layers or plan.cpu_expert_layers):
        parts.append(
            f"On the CPU: {plan.layers - plan.gpu_layers} of {plan.layers} layers, and the experts "
            f"of {plan.cpu_expert_layers}."
        )
    if outcome.upgrade_wait:
        parts.append(outcome.upgrade_wait)
    return Finding(Reason.FITS, " ".join(parts))


def _trouble(observed: Observed, outcome: Outcome, startup: Startup) -> Finding | None:
    """Returns the first thing that keeps a pod of the newest template from serving."""
    if rejection := observed.rejection:
        return Finding(Reason.CANNOT_START, diagnosis.why_rejected(rejection))
    is_early = outcome.scaling and outcome.scaling.just_placed
    reason = Reason.STARTING if is_early else Reason.CANNOT_START
    waiting = Finding(reason, startup.set_up_problem) if startup.set_up_problem else None
    return outcome.pods.trouble() or waiting


def _ready(
    observed: Observed,
    outcome: Outcome,
    startup: Startup,
    planned: Finding,
    trouble: Finding | None,
) -> Finding:
    if outcome.pods.ready and observed.deployment.get("status", {}).get("availableReplicas"):
        return Finding(Reason.SERVING, "Requests are being answered.")
    if outcome.stored is None:
        return planned
    if outcome.replicas == 0:
        return Finding(Reason.SCALED_TO_ZERO, "replicas is 0.")
    wrong = oom.failure(outcome) or trouble
    # A restarted download that gets somewhere outranks the error that stopped the last one.
    if startup.download and (startup.download.percent > 0 or not wrong):
        return Finding(Reason.STARTING, f"The server is {startup.download}.")
    starting = "The server is starting; `kubectl describe pod` and its log show how far it is."
    return wrong or Finding(Reason.STARTING, starting)


def _degraded(
    outcome: Outcome, planned: Finding, ready: Finding, trouble: Finding | None
) -> Finding:
    stored, pods = outcome.stored, outcome.pods
    if not stored or ready.reason not in _TRUE_WHEN["Ready"]:
        return Finding(Reason.NOT_SERVING, "See the Ready condition.")
    if failure := oom.failure(outcome):
        return failure
    if stored.recovery and stored.awaits_correction:
        return Finding(Reason.RECOVERING, f"{stored.recovery.cause} It is being planned again.")
    if planned.is_warning:
        message = f"The last plan is still being served. {planned.message}"
        return Finding(Reason.EDIT_NOT_APPLIED, message)
    if ready.reason == Reason.SERVING and trouble:
        if pods.outdated:
            return Finding(Reason.ROLLOUT_STUCK, f"Old pods are serving. {trouble.message}")
        count = f"{len(pods.ready)} of {outcome.replicas} replicas are ready."
        return Finding(Reason.REPLICAS_MISSING, f"{count} {trouble.message}")
    if account := oom.account(stored):
        is_rolling = any(map(diagnosis.out_of_memory, pods.outdated))
        return Finding(Reason.RECOVERING if is_rolling else Reason.RECOVERED, account)
    if stored.plan != stored.plans[0]:
        return Finding(
            Reason.FALLBACK_SHAPE,
            "The cards of the best plan were taken. Set kubefit.dev/refresh to try them again.",
        )
    return Finding(Reason.AS_SPECIFIED, "Nothing differs from the spec or the best plan.")


def _reconciling(outcome: Outcome, ready: Finding) -> Finding:
    if unfinished := oom.failure(outcome) or outcome.planning.finding:
        return unfinished
    # To sleep and to wake are no rollouts, unless it wakes to try an edit.
    sleeps_or_wakes = ready.reason in (Reason.SLEEPING, Reason.WAKING)
    if sleeps_or_wakes and outcome.scaling and not outcome.scaling.owes_start:
        return Finding(Reason.SETTLED, "It sleeps and wakes as the spec says.")
    if outcome.is_rolled_out and ready.reason != Reason.STARTING:
        return Finding(Reason.SETTLED, "Every replica is as the spec says.")
    return Finding(Reason.ROLLING_OUT, "Not every replica is ready and as the spec says.")


def _condition(observed: Observed, kind: str, finding: Finding) -> Object:
    state = str(finding.reason in _TRUE_WHEN[kind])
    before = observed.model.get("status", {}).get("conditions", ())
    since = (
        c.get("lastTransitionTime") for c in before if (c["type"], c["status"]) == (kind, state)
    )
    return {
        "type": kind,
        "status": state,
        "reason": finding.reason.value,
        "message": finding.message[:_LONGEST_MESSAGE],
        "observedGeneration": observed.model["metadata"]["generation"],
        "lastTransitionTime": next(since, None) or f"{observed.now:%Y-%m-%dT%H:%M:%SZ}",
    }
