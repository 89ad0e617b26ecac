"""What one pass of `reconcile` has found out about a model. Each step adds to it."""

from dataclasses import dataclass

from kubefit_core.cluster.names import Object
from kubefit_operator.cluster.pods import Pods
from kubefit_operator.planning.job import Progress
from kubefit_operator.reasons import Finding
from kubefit_operator.records.autoscale import AutoscaleRecord
from kubefit_operator.records.stored import Stored
from kubefit_operator.scaling_decision import ScalingDecision


@dataclass(frozen=True)
class Situation:
    progress: Progress
    stored: Stored | None
    pods: Pods
    deployment: Object
    """As it was read; empty if there is none."""
    replicas: int
    scaling: ScalingDecision | None = None
    """Under `autoscale`."""
    download: str | None = None
    """How far a pod is with it."""
    not_set_up: str | None = None
    """What a node's Events say that a pod waits for."""
    upgrade: str | None = None
    """Why an upgrade waits."""
    news: tuple[Finding, ...] = ()
    """What was done, to be told in Events."""

    @property
    def refusal(self) -> str | None:
        """The API server's words, while it will not create a pod."""
        for condition in self.deployment.get("status", {}).get("conditions", ()):
            if (condition["type"], condition["status"]) == ("ReplicaFailure", "True"):
                return str(condition["message"])
        return None

    @property
    def is_working(self) -> bool:
        """Whether it has a ready pod, or can be expected to have one whenever it is woken."""
        return bool(self.pods.ready or AutoscaleRecord.on(self.deployment).proven)

    @property
    def is_rolled_out(self) -> bool:
        pods = self.pods
        return len(pods.ready) == len(pods.current) == self.replicas and not pods.outdated
