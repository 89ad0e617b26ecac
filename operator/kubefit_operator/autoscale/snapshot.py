"""What `reconcile` finds of an autoscaled model, as plain data for the policy."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

Resources = Counter[str]

QUOTA = "the quota"
"""A place where there is room or not, as a node is. All of a namespace's pods are in it."""


def fits(needs: Resources, free: Resources) -> bool:
    return all(count <= free[resource] for resource, count in needs.items())


class ScalingRules(NamedTuple):
    min_replicas: int
    max_replicas: int
    idle_seconds: float
    concurrency: int


class PlacedPod(NamedTuple):
    uid: str
    node: str
    ready: bool
    takes: Resources
    address: str = ""
    name: str = ""

    def is_in(self, place: str) -> bool:
        return place in (self.node, QUOTA)


@dataclass(frozen=True)
class ModelSnapshot:
    """What the last pass of `reconcile` found."""

    terms: ScalingRules
    needs: Resources
    """Of one new pod."""
    nodes: frozenset[str]
    """Those that such a pod may use."""
    placed: tuple[PlacedPod, ...] = ()
    """Its pods that have a node, the oldest first."""
    draining: tuple[PlacedPod, ...] = ()
    pending: int = 0
    """Its pods that have no node."""
    quota: Resources = field(default_factory=Resources)
    """The limits for which a ResourceQuota refuses a pod."""
    rolling: bool = False
    """It has old pods, and so may have one more than its replicas."""
    lacking: frozenset[str] = frozenset()
    """The resources for want of which the scheduler has refused a pod."""
    failing: bool = False
    """A pod has a node, and cannot start on it."""
    proven: bool = False
    """A pod of the newest template is ready."""
    tied: bool = False
    """Its files are on a volume that may not follow it to another node."""
    patience: float = 60
    """How long a node may take to appear."""
