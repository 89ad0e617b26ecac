"""An autoscaled model as the policy sees it. Times are seconds on the operator's own clock."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from kubefit_core.activity import Activity
from kubefit_operator.autoscale.snapshot import ModelSnapshot, PlacedPod, Resources

# A request that ended longer ago than this was not followed at once by its client's next.
QUIET_SECONDS = 1
# A gateway asks every 2 s while it holds a request, and sends it when it sees the pod ready.
_HANDOVER_SECONDS = 5


class Reading(NamedTuple):
    at: float
    activity: Activity | None
    """None if the pod did not answer."""


@dataclass
class Need:
    """A waiter's need of room on a node, or else under the quota."""

    in_line: bool = False
    """It is known to lack that room."""
    for_turn: bool = False
    """Models that may sleep hold it."""
    fits_since: float | None = None
    room_was_made: bool = False
    hidden: dict[str, Resources] = field(default_factory=dict)
    """What seemed free in a place and was not: the operator may not see every namespace."""
    refused: dict[str, float] = field(default_factory=dict)
    """When Kubernetes would not use a place although there seemed to be room."""


@dataclass
class Wait:
    """From a model's waking until it has a node."""

    since: float
    hopeless_since: float
    """When it last waited for a turn, or else began to wait."""
    node: Need = field(default_factory=Need)
    quota: Need = field(default_factory=Need)
    limits: Resources = field(default_factory=Resources)
    """Of the quota, as last seen. The refusal itself ends while the model is held."""
    in_vain: bool = False
    """It had a pod for all its patience, and no node took it."""

    @property
    def for_turn(self) -> bool:
        return self.node.for_turn or self.quota.for_turn


@dataclass(eq=False)
class ScaledModel:
    seen: ModelSnapshot
    replicas: int
    active_at: float = -math.inf
    """When it was last in use, as far as its pods have told."""
    owes_start: bool = False
    """It may not sleep before a pod has downloaded and verified it."""
    wanted_at: float = -math.inf
    readings: dict[str, Reading] = field(default_factory=dict)

    wait: Wait | None = None
    placed_since: float | None = None
    serving_since: float | None = None
    home: str = ""
    """Its last node, which may have its files."""
    capabilities: tuple[str, ...] = ()
    """As its pods last told. The gateway shows them while it sleeps."""
    crashed: bool = False
    interruptions: int = 0
    """How often in a row it gave way before it could serve."""
    gave_way: bool = False
    held: bool = False
    """It may have no pending pod, which would take the room that is being made for another."""
    dismissed: frozenset[str] = frozenset()
    """Pods that must go before it wakes again."""
    to_notify: list[PlacedPod] = field(default_factory=list)
    """Those that have yet to be told."""

    surge_since: float | None = None
    calm_since: float | None = None
    peak: int = 0

    @property
    def may_sleep(self) -> bool:
        return self.seen.terms.min_replicas == 0

    @property
    def staying(self) -> tuple[PlacedPod, ...]:
        """A ReplicaSet removes its newest pods first."""
        pods = tuple(pod for pod in self.seen.placed if pod.uid not in self.dismissed)
        return pods[: self.replicas and self.replicas + self.seen.rolling]

    @property
    def serving(self) -> list[PlacedPod]:
        return [pod for pod in self.seen.placed if pod.ready and pod.uid not in self.dismissed]

    @property
    def asked(self) -> int:
        """The Deployment's replicas."""
        if any(pod.uid in self.dismissed for pod in self.seen.placed):
            return 0
        return min(self.replicas, len(self.staying)) if self.held else self.replicas

    def activity(self, since: float) -> list[Activity] | None:
        """Of each serving pod. None unless all of them have answered since then."""
        readings = (self.readings.get(pod.uid) for pod in self.serving)
        known = [each.activity for each in readings if each and each.activity and each.at >= since]
        return known if known and len(known) == len(self.serving) else None

    def is_idle(self, seconds: float, read_since: float) -> bool:
        """A pod that cannot be read is not idle."""
        if not self.activity(read_since):
            return False
        read_at = min(self.readings[pod.uid].at for pod in self.serving)
        return read_at - self.active_at >= max(seconds, QUIET_SECONDS)

    def awaits_its_requests(self, now: float) -> bool:
        """Whether it has just woken, and a gateway has yet to send what it was woken for."""
        known = [each.activity for each in self.readings.values() if each.activity]
        return (
            not any(each.running or each.waiting or each.ended for each in known)
            and self.serving_since is not None
            and now - self.serving_since < _HANDOVER_SECONDS
            and self.serving_since - self.wanted_at < _HANDOVER_SECONDS
        )

    def is_wanted(self, now: float, turn: float) -> bool:
        """A wish outlasts a turn, so that a client that soon gives up and retries is served too."""
        return now - self.wanted_at < turn + 2 * _HANDOVER_SECONDS

    def want(self, now: float) -> None:
        self.wanted_at = now
        self.replicas = self.replicas or 1

    def read(self, uid: str, reading: Reading) -> None:
        self.readings[uid] = reading
        if reading.activity:
            self.capabilities = reading.activity.capabilities or self.capabilities
            self.active_at = max(self.active_at, reading.at - reading.activity.idle_seconds)

    def sleep(self) -> None:
        self.replicas, self.wait, self.held = 0, None, False
        self.placed_since = self.serving_since = self.surge_since = self.calm_since = None
        self.dismissed = frozenset(pod.uid for pod in self.seen.placed)
        self.to_notify = [pod for pod in self.seen.placed if pod.ready]
        self.readings.clear()
