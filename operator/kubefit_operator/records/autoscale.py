"""What a restarted operator must know of an autoscaled model. It is kept on the Deployment."""

from pydantic import ValidationError

from kubefit_core.cluster.names import REVISION, Object, annotation
from kubefit_core.record import Record

AUTOSCALE_ANNOTATION = "kubefit.dev/autoscale"


class AutoscaleRecord(Record):
    answered: str = ""
    """`status.wantedAt` when the model last fell asleep. Any other value is a wish to wake it."""
    proven: str = ""
    """A hash of what a pod has started with, unless another start is owed."""
    revision: str = ""
    """The pod template that it started with. Any other owes a start too."""
    home: str = ""
    """The node on which it last fell asleep."""
    capabilities: tuple[str, ...] = ()
    claims_lost: int = 0
    """How many claims were given up, so that the next has a new name."""
    claimless: tuple[str, str] | None = None
    """A hash of a claim that could not be had, and why not."""

    @classmethod
    def on(cls, deployment: Object) -> "AutoscaleRecord":
        try:
            memo = cls.model_validate_json(annotation(deployment, AUTOSCALE_ANNOTATION))
        except ValidationError:
            return cls()
        if memo.proven and not memo.revision:  # as 0.2.0 wrote it
            return memo.model_copy(update={"revision": annotation(deployment, REVISION)})
        return memo
