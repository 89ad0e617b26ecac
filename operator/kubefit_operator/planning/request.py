"""Gets a model a new plan: a neighbour's answer to the same question, or else a planning Job's."""

from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from kubefit_core.cluster.names import PLANNED_AT, QUESTION, Object, annotation
from kubefit_core.plan import Plan
from kubefit_core.spec import ModelSpec
from kubefit_operator.cluster.children import Children
from kubefit_operator.hardware.offers import ClusterOffers
from kubefit_operator.manifests.job import planning_job
from kubefit_operator.planning import job as planning
from kubefit_operator.planning import oom
from kubefit_operator.planning.job import Failure, Progress
from kubefit_operator.planning.job_slots import JobSlots
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.records.pins import Pin
from kubefit_operator.records.stored import PlanInputs, Stored
from kubefit_operator.settings import OperatorSettings
from kubefit_operator.status import downloads

# A new model is deployed at once with a neighbour's plan. If that is older than this, the source
# may have changed since, so a Job reads it again meanwhile.
_FRESH = timedelta(seconds=60)

_NOT_OFFERED = Finding(
    Reason.PLANNING_FAILED, "The planning Job answered with hardware that it was not offered."
)


@dataclass(frozen=True)
class Question:
    spec: ModelSpec
    inputs: PlanInputs
    old: Stored | None
    market: ClusterOffers
    """As it was when the question was put. Nodes may come and go before the answer is read."""
    is_pinned: bool
    job: Object

    def last_failure(self, model: Object) -> Failure | None:
        last = Failure.on(model)
        return last if last and last.job == self.job["metadata"]["name"] else None


def _keeping_the_shape(new: Stored, old: Stored) -> Stored:
    """A model that had to move to other cards does not queue for the taken ones again."""
    if (new.inputs.sizing, new.market) != (old.inputs.sizing, old.market) or not old.moves:
        return new
    for moves in range(len(new.plans)):
        moved = new.model_copy(update={"moves": moves})
        if moved.shape == old.shape and moved.plan.context == new.plan.context:
            return moved
    return new


@dataclass(frozen=True)
class Asker:
    children: Children
    settings: OperatorSettings
    slots: JobSlots
    time: datetime
    pin: Pin | None
    """The one that the ModelDeployment holds. It counts when there is no stored plan."""

    def question(
        self, spec: ModelSpec, inputs: PlanInputs, old: Stored | None, refresh: str
    ) -> Question:
        view, owner = self.children.view, self.children.owner
        known, offered = oom.carried_over(old, inputs), view.market(spec)
        inputs = inputs.model_copy(update={"correction": known and known.correction})
        pin = Pin.of(old) if old else self.pin
        files = pin.files_for(inputs) if pin else None
        shared = downloads.shared_claims(view.volume_claims, owner.namespace, spec)
        offers = offered.offers + offered.cpus
        job = planning_job(
            owner, spec, offers, files, refresh, self.settings, shared, inputs.correction
        )
        return Question(spec, inputs, old, offered, bool(files), job)

    async def ask(self, question: Question, last: Failure | None) -> tuple[Stored | None, Progress]:
        """The new plan, or why there is none yet."""
        plans, planned_at = self._lent(question)
        may_borrow = plans and (planned_at or not question.old)
        if may_borrow and (borrowed := self._stored(question, plans, planned_at)):
            return borrowed, Progress()

        progress = await planning.advance(self.children, self.slots, question.job, last, self.time)
        if progress.plans:
            if new := self._stored(question, progress.plans, self.time):
                return new, progress
            name = question.job["metadata"]["name"]
            return None, planning.after(planning.failed(name, _NOT_OFFERED, last, self.time))
        finding, old = progress.finding, question.old
        confirming = old and old.is_borrowed and old.inputs == question.inputs
        if finding and finding.reason == Reason.DOES_NOT_FIT:
            finding = Finding(finding.reason, " ".join([finding.message, *question.market.notes]))
        elif finding and finding.reason == Reason.PLANNING and confirming:
            finding = None
        return None, replace(progress, finding=finding)

    def _lent(self, question: Question) -> tuple[tuple[Plan, ...], datetime | None]:
        """The newest answer that the namespace has, and its time if it needs no confirming."""
        group = self.children.owner.namespace, annotation(question.job, QUESTION)
        twins = self.children.view.deployments.group(group)
        newest = max(twins, key=lambda twin: annotation(twin, PLANNED_AT), default=None)
        if not (lender := Stored.on(newest)):
            return (), None
        if question.is_pinned:
            return lender.plans, self.time
        at = lender.planned_at
        return lender.plans, at if at and self.time - at < _FRESH else None

    def _stored(
        self, question: Question, plans: tuple[Plan, ...], at: datetime | None
    ) -> Stored | None:
        """None if none of the plans is for hardware that the question offered."""
        view, spec, old = self.children.view, question.spec, question.old
        answer = Stored.new(question.inputs, spec, plans, question.market, self.settings)
        if not (stored := answer.with_known_offers()):
            return None
        stored = stored.with_runtime_class(self.settings, view.inventory, running=False)
        known = oom.carried_over(old, question.inputs)
        stored = stored.model_copy(
            update={
                "recovery": known,
                "question": annotation(question.job, QUESTION),
                "planned_at": at,
            }
        )
        return _keeping_the_shape(stored, old) if old else stored
