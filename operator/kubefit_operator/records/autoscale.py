"""Keeps on the Deployment what a restarted operator must know of an autoscaled model."""

from kubefit_core.cluster.names import AUTOSCALE_ANNOTATION, REVISION, Object, annotation
from kubefit_core.record import Record


class AutoscaleRecord(Record):
    answered: str = ""
    """`status.wantedAt` had this value when the model last fell asleep. Any other wakes it."""
    proven: str = ""
    """A pod has served with the spec, files and claim of this hash. It is empty if none has."""
    revision: str = ""
    """That pod had the template of this hash. With any other, the model starts once to try it."""
    home: str = ""
    """The model last fell asleep on this node."""
    capabilities: tuple[str, ...] = ()
    claims_lost: int = 0
    """This many volume claims were given up. The next is named by it, and so has a new name."""
    claimless: tuple[str, str] | None = None
    """If no claim could be had, this has a hash of that attempt and the reason."""

    @classmethod
    def on(cls, deployment: Object) -> "AutoscaleRecord":
        """Read a Deployment's annotation. A missing or invalid one reads as a new model's."""
        record = cls.parse(annotation(deployment, AUTOSCALE_ANNOTATION)) or cls()
        if record.proven and not record.revision:  # as 0.2.0 wrote it
            return record.changed(revision=annotation(deployment, REVISION))
        return record
