"""What the scaler has decided for one model, and how its status puts it."""

from dataclasses import dataclass

from kubefit_operator.reasons import Finding, Reason

NO_GATEWAY = (
    "It keeps one replica, because no gateway is installed to wake it; set the Helm value "
    "gateway.keysSecret."
)

_ASLEEP = "A request through the gateway wakes it."
_FOR_TURN = "It waits for its turn on hardware that other models are using."


@dataclass(frozen=True)
class ScalingDecision:
    replicas: int
    asked: int
    """The Deployment's, which are fewer while a pending pod would jump the line."""
    memo: str
    note: str | None = None
    gave_way: bool = False
    owes_start: bool = False
    waking: bool = False
    """It has slept, and has neither served nor failed since."""
    for_turn: bool = False
    hopeful: bool = False
    """It is too soon to call the want of a node a fault."""
    lacks_only_room: bool = False
    """No pod has failed, but it has waited too long for room that no other sleeper can give."""
    last_failure: Finding | None = None
    """Of a pod that has since given way."""
    over_quota: bool = False
    just_placed: bool = False
    """It is too soon to call a node's warning a fault."""
    capabilities: tuple[str, ...] = ()

    def ready(self, usual: Finding) -> Finding:
        """The Ready condition, given what it would be without `autoscale`."""
        reason, message = self._ready(usual)
        return Finding(reason, f"{message} {self.note}" if self.note else message)

    def _ready(self, usual: Finding) -> Finding:
        if not self.replicas:
            why = "It gave way to another model." if self.gave_way else "It is idle."
            return Finding(Reason.SLEEPING, f"{why} {_ASLEEP}")
        if self.last_failure:
            return self.last_failure
        lacks_room = usual.reason == Reason.UNSCHEDULABLE or (
            usual.reason == Reason.CANNOT_START and self.over_quota
        )
        if usual.reason != Reason.STARTING and not (lacks_room and (self.hopeful or self.for_turn)):
            return usual
        reason = Reason.WAKING if self.waking else Reason.STARTING
        return Finding(reason, _FOR_TURN if self.for_turn else usual.message)
