"""Holds what the policy remembers of an autoscaled model between its decisions.

A model is asleep (no replicas), waiting (it has replicas, but no pod with a node), placed (a pod
has a node) or serving (a pod is ready). Times are seconds on the operator's monotonic clock. The
little that must survive a restart of the operator is copied to `records.autoscale`.
"""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from kubefit_core.activity import Activity
from kubefit_operator.autoscale.snapshot import ModelSnapshot, PlacedPod, Resources

# A model is not idle for this long after an answer. Otherwise a client that sends one request after
# another could lose the card between them, and wait for two starts each time.
QUIET_SECONDS = 1
# A gateway that holds a request asks for the model every 2 s, and sends the request when it sees a
# ready pod. This is how long that may take.
_HANDOVER_SECONDS = 5


class ActivityReading(NamedTuple):
    at: float
    activity: Activity | None
    """It is None if the pod did not answer, or if its answer made no sense."""


@dataclass
class QueueEntry:
    """A waiting model's standing in one of the queues of `sharing`: for a node, or for the quota.

    A place is a node's name, or QUOTA.
    """

    is_queued: bool = False
    """It is known that the pod does not fit without help."""
    waits_for_turn: bool = False
    """The pod would fit if models that may sleep gave way."""
    is_asking: bool = False
    """Kubernetes is trying to give the pod such a place."""
    lacking: frozenset[str] = frozenset()
    """Kubernetes says that there is too little of these resources."""
    fits_since: float | None = None
    """By our sums the pod has fitted since then, yet Kubernetes has not placed it."""
    others_have_left: bool = False
    """Pods have left the place that it was promised, so Kubernetes' complaint may be stale."""
    hidden_use: dict[str, Resources] = field(default_factory=dict)
    """These amounts seemed free in each place, but pods that we cannot see must have them."""
    ruled_out_at: dict[str, float] = field(default_factory=dict)
    """At these times it gave up on places that Kubernetes would not use, though the pod fitted."""

    def observe(self, lacking: frozenset[str], *, is_asking: bool) -> None:
        """Take in what Kubernetes says of the pod. Its first complaint queues the model."""
        self.lacking, self.is_asking = lacking, is_asking
        self.is_queued |= bool(lacking)


@dataclass
class Wait:
    """A model has one from when it wakes until a pod of it has a node."""

    since: float
    patience_began: float
    """Patience runs from the start of the wait, or from when it last waited for a turn."""
    node: QueueEntry = field(default_factory=QueueEntry)
    quota: QueueEntry = field(default_factory=QueueEntry)
    quota_limits: Resources = field(default_factory=Resources)
    """These are kept because Kubernetes stops reporting them while the model is held back."""
    no_node_came: bool = False
    """It has had a pending pod for all of its patience."""


@dataclass(eq=False)
class ScaledModel:
    snapshot: ModelSnapshot
    replicas: int
    """The policy wants this many. With 0 the model sleeps."""
    owes_start: bool = False
    """It may not sleep until a pod of its newest template has been ready."""
    capabilities: tuple[str, ...] = ()
    """Its pods last reported these. The gateway shows them while it sleeps."""

    # These describe its use.
    readings: dict[str, ActivityReading] = field(default_factory=dict)
    """This has the newest reading of each ready pod, by uid."""
    last_used_at: float = -math.inf
    wanted_at: float = -math.inf
    """A gateway last asked for it then."""
    overloaded_since: float | None = None
    underused_since: float | None = None
    peak_needed: int = 0
    """It has needed at most this many replicas since `underused_since`."""

    # These describe how far it is in waking.
    wait: Wait | None = None
    placed_since: float | None = None
    serving_since: float | None = None
    last_node: str = ""
    has_failed: bool = False
    """A pod could not start on its node, and none has served since."""

    # These are set by `sharing`.
    gave_way: bool = False
    """It lost its last pod to another model, and has not been placed again."""
    interrupted_starts: int = 0
    """It gave way this many times in a row before it could serve."""
    is_held_back: bool = False
    """It may have no pending pod, which could take what is being freed for another model."""

    # These are set when it falls asleep.
    dismissed_uids: frozenset[str] = frozenset()
    """These pods must be deleted before it wakes again."""
    pods_to_notify: list[PlacedPod] = field(default_factory=list)
    """These pods have yet to be told that their model sleeps."""

    _last_told: object = None
    """`take_news` last saw this."""

    @property
    def may_sleep(self) -> bool:
        return self.snapshot.rules.min_replicas == 0

    @property
    def waits_for_turn(self) -> bool:
        """An edit that forbids the model to sleep also takes it out of the queues."""
        wait = self.wait if self.may_sleep else None
        return wait is not None and (wait.node.waits_for_turn or wait.quota.waits_for_turn)

    @property
    def ready_pods(self) -> list[PlacedPod]:
        return [
            pod
            for pod in self.snapshot.placed
            if pod.is_ready and pod.uid not in self.dismissed_uids
        ]

    @property
    def kept_pods(self) -> list[PlacedPod]:
        """These placed pods remain with the present `replicas`. A ReplicaSet removes the newest."""
        pods = [pod for pod in self.snapshot.placed if pod.uid not in self.dismissed_uids]
        surge = 1 if self.replicas and self.snapshot.is_rolling_out else 0
        return pods[: self.replicas + surge]

    @property
    def deployment_replicas(self) -> int:
        """The Deployment gets this count, which is at times below `replicas`."""
        if any(pod.uid in self.dismissed_uids for pod in self.snapshot.placed):
            return 0
        return min(self.replicas, len(self.kept_pods)) if self.is_held_back else self.replicas

    def activity(self, read_since: float) -> list[Activity]:
        """Return each ready pod's activity, or nothing unless all have answered since then."""
        readings = [self.readings.get(pod.uid) for pod in self.ready_pods]
        fresh = [r.activity for r in readings if r and r.activity and r.at >= read_since]
        return fresh if len(fresh) == len(readings) else []

    def is_idle(self, seconds: float, read_since: float) -> bool:
        """Return whether it has had no request for that long. An unreadable pod is never idle."""
        if not self.activity(read_since):
            return False
        oldest_reading = min(self.readings[pod.uid].at for pod in self.ready_pods)
        return oldest_reading - self.last_used_at >= max(seconds, QUIET_SECONDS)

    def awaits_its_requests(self, now: float) -> bool:
        """Return whether it has just woken, and a gateway has yet to send what woke it."""
        known = [reading.activity for reading in self.readings.values() if reading.activity]
        return (
            not any(pod.running or pod.waiting or pod.ended for pod in known)
            and self.serving_since is not None
            and now - self.serving_since < _HANDOVER_SECONDS
            and self.serving_since - self.wanted_at < _HANDOVER_SECONDS
        )

    def is_wanted(self, now: float, turn_seconds: float) -> bool:
        """Return whether a request is taken to be waiting for it.

        That lasts for more than a turn after a gateway asked, so that a client which times out and
        retries is served too.
        """
        return now - self.wanted_at < turn_seconds + 2 * _HANDOVER_SECONDS

    def is_out_of_patience(self, now: float) -> bool:
        """Return whether it has waited too long for a node that no other model can give it."""
        if self.wait is None or self.waits_for_turn:
            return False
        return now - self.wait.patience_began >= self.snapshot.patience_seconds

    def take_news(self, now: float) -> bool:
        """Return whether its Deployment or status should have changed since the last call."""
        before = self._last_told
        self._last_told = (
            self.replicas,
            self.deployment_replicas,
            self.waits_for_turn,
            self.is_out_of_patience(now),
        )
        return self._last_told != before

    def add_reading(self, uid: str, reading: ActivityReading) -> None:
        self.readings[uid] = reading
        if reading.activity:
            self.capabilities = reading.activity.capabilities or self.capabilities
            self.last_used_at = max(self.last_used_at, reading.at - reading.activity.idle_seconds)

    def wake(self, now: float) -> None:
        """Note that a gateway has asked for it."""
        self.wanted_at = now
        self.replicas = max(1, self.replicas)

    def sleep(self) -> None:
        self.replicas, self.is_held_back = 0, False
        self.wait = self.placed_since = self.serving_since = None
        self.overloaded_since = self.underused_since = None
        self.dismissed_uids = frozenset(pod.uid for pod in self.snapshot.placed)
        self.pods_to_notify = [pod for pod in self.snapshot.placed if pod.is_ready]
        self.readings.clear()
