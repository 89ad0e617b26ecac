"""The two messages between the operator and a planning Job."""

from kubefit_core.correction import Correction
from kubefit_core.files import ModelFile
from kubefit_core.offer import Offer
from kubefit_core.plan import PLAN_VERSION, Plan, Refusal
from kubefit_core.record import Record
from kubefit_core.spec import ModelSpec


class PlanRequest(Record):
    """What a planning Job is asked."""

    spec: ModelSpec
    offers: tuple[Offer, ...]
    files: tuple[ModelFile, ...] | None = None
    """These files were pinned by an earlier plan, and the new plan keeps them. Roles that have none
    here are read from their sources."""
    correction: Correction | None = None
    """This is what was learnt from pods that ran out of memory."""


class PlanAnswer(Record):
    """A planning Job's last log line. One of `plans`, `refusal` and `error` is set."""

    version: int = PLAN_VERSION
    plans: tuple[Plan, ...] = ()
    """There is a plan for each kind and number of cards that fits, the best first."""
    refusal: Refusal | None = None
    error: str | None = None
    """The model could not be read; trying again may help."""
