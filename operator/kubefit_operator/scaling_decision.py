"""Holds what the scaler has decided for one model, and words it for the Ready condition.

A model that sleeps or wakes is Ready, since a request to it would be answered. So while it wakes,
a want of room that would be a fault in another model is only a wait, until its patience runs out.
"""

from dataclasses import dataclass

from kubefit_operator.reasons import Finding, Reason

_WAITS_FOR_TURN = "It waits for its turn on hardware that other models are using."


@dataclass(frozen=True)
class ScalingDecision:
    replicas: int
    deployment_replicas: int
    """These are fewer than `replicas` while a new pod could take another model's place."""
    annotation: str
    """This is the AutoscaleRecord as JSON, for the Deployment."""
    note: str | None
    """This tells the user why the model cannot sleep, or why waking will be slow."""
    capabilities: tuple[str, ...]
    owes_start: bool
    """It may not sleep until a pod of its newest template has been ready."""
    gave_way: bool
    is_waking: bool
    """It has slept, and has neither served nor failed since."""
    waits_for_turn: bool
    over_quota: bool
    may_yet_find_room: bool
    """It is too soon to call the want of a node, or of quota, a fault."""
    lacks_only_room: bool
    """No pod has failed, but it has waited too long for room that no other model can give it."""
    just_placed: bool
    """It is too soon to call a node's warning a fault."""
    last_failure: Finding | None
    """This is why its last pod could not start, if that pod has since given way."""

    def ready(self, usual: Finding) -> Finding:
        """Return the Ready condition, given what it would be without `autoscale`."""
        reason, message = self._without_note(usual)
        return Finding(reason, f"{message} {self.note}" if self.note else message)

    def _without_note(self, usual: Finding) -> Finding:
        if not self.replicas:
            why = "It gave way to another model." if self.gave_way else "It is idle."
            return Finding(Reason.SLEEPING, f"{why} A request through the gateway wakes it.")
        if self.last_failure:
            return self.last_failure
        lacks_room = usual.reason == Reason.UNSCHEDULABLE or (
            usual.reason == Reason.CANNOT_START and self.over_quota
        )
        if usual.reason == Reason.STARTING or (lacks_room and self.may_yet_find_room):
            reason = Reason.WAKING if self.is_waking else Reason.STARTING
            return Finding(reason, _WAITS_FOR_TURN if self.waits_for_turn else usual.message)
        return usual
