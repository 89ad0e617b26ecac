"""The planning step of a pass: it keeps the plan, moves to its next shape, or gets a new one.

Whatever the reason to plan, the old plan is served until the new one has arrived. An edit is
special: while it cannot be planned, the last spec that could be still moves to other cards and
recovers from shortages. An upgrade is special too: nobody asked for it, so it waits for a slot.
"""

from dataclasses import dataclass, replace

from pydantic import ValidationError

from kubefit_core.cluster.names import REFRESH, annotation
from kubefit_core.spec import ModelSpec
from kubefit_operator.cluster.children import Children
from kubefit_operator.planning import oom
from kubefit_operator.planning.decide import PlanReason, why_plan
from kubefit_operator.planning.job import PlanningJob
from kubefit_operator.planning.job_slots import JobSlots
from kubefit_operator.reasons import Finding, Reason, sentence
from kubefit_operator.records.stored import PlanInputs, Stored
from kubefit_operator.rollout.upgrades import UpgradeSlots, is_held
from kubefit_operator.state import Observed, Outcome, PlanningState, Remedy, UpgradeWait


@dataclass(frozen=True)
class PlanningStep:
    observed: Observed
    children: Children
    job_slots: JobSlots
    upgrade_slots: UpgradeSlots

    async def decide(self, outcome: Outcome) -> Outcome:
        """Returns the outcome with the plan to serve, and with why the spec has none, if so."""
        model, stored = self.observed.model, outcome.stored
        try:
            spec = ModelSpec.model_validate(model.get("spec"))
        except ValidationError as error:
            return await self._keep_last_spec(replace(outcome, planning=_invalid(error)))
        refresh = annotation(model, REFRESH)
        inputs = PlanInputs.of(spec, refresh, self.children.settings)
        is_stuck = outcome.remedy is Remedy.MOVE
        offers = self.children.cache.offers(spec).digest if is_stuck else None
        reason = why_plan(stored, spec, inputs, offers)

        if stored is None or reason is PlanReason.EDIT:
            job = PlanningJob(self.observed, self.children, spec, inputs, stored, refresh)
            answer = await job.advance(self.job_slots)
            if isinstance(answer, Stored):
                return replace(outcome, stored=answer)
            return await self._keep_last_spec(replace(outcome, planning=answer))
        if stored.inputs.engine == inputs.engine:
            # What the plan does not depend on, such as a label, reaches the pods at once.
            stored = stored.with_spec(spec)
            outcome = replace(outcome, stored=stored)
        if reason is None:
            return _kept(outcome)
        job = PlanningJob(self.observed, self.children, spec, inputs, stored, refresh)
        if reason is PlanReason.UPGRADE and (waiting := self._await_upgrade_slot(outcome, job)):
            return waiting
        answer = await job.advance(self.job_slots)
        if isinstance(answer, Stored):
            return _with_new_plan(outcome, answer)
        why = answer.finding
        if stored.awaits_correction and why and why.reason == Reason.DOES_NOT_FIT:
            stored = stored.with_recovery(refusal=why.message)
        return replace(outcome, stored=stored, planning=answer)

    def _await_upgrade_slot(self, outcome: Outcome, job: PlanningJob) -> Outcome | None:
        """Returns the outcome of an upgrade that must wait, or None if it may go on."""
        observed, last = self.observed, job.last_failure
        if is_held(observed.model):
            return replace(_kept(outcome), upgrade_wait=UpgradeWait.HELD)
        if last and last.holds_at(observed.now):
            return None  # no Job will start, so it needs no slot
        works = observed.is_working and not (outcome.stored and outcome.stored.awaits_correction)
        wait = self.upgrade_slots.take(
            observed.model, working=works, serving=bool(observed.pods.ready)
        )
        waiting = replace(_kept(outcome), upgrade_wait=wait, planning=job.state_after(last))
        return waiting if wait else None

    async def _keep_last_spec(self, outcome: Outcome) -> Outcome:
        """While an edit has no plan, the last spec that had one still moves and recovers."""
        stored, edit = outcome.stored, outcome.planning
        if not stored or edit.job:
            return outcome
        if not stored.awaits_correction or (stored.recovery and stored.recovery.refusal):
            return _kept(outcome)
        engine = PlanInputs.of(stored.spec, "", self.children.settings).engine
        if engine != stored.inputs.engine and is_held(self.observed.model):
            return replace(outcome, upgrade_wait=UpgradeWait.HELD)

        # Status has room for one failure, which is the edit's. So this Job is tried only once.
        inputs = stored.inputs.changed(engine=engine)
        job = PlanningJob(self.observed, self.children, stored.spec, inputs, stored, "")
        job.last_failure = None
        answer = await job.advance(self.job_slots)
        if isinstance(answer, Stored):
            return _with_new_plan(outcome, answer)
        if answer.failure:
            return replace(outcome, stored=stored.with_recovery(refusal=answer.failure.message))
        recheck = answer.recheck_seconds or edit.recheck_seconds
        return replace(outcome, planning=replace(edit, job=answer.job, recheck_seconds=recheck))


def _invalid(error: ValidationError) -> PlanningState:
    problems = (f"{'.'.join(['spec', *map(str, e['loc'])])}: {e['msg']}" for e in error.errors())
    return PlanningState(Finding(Reason.INVALID_SPEC, sentence("; ".join(problems))))


def _kept(outcome: Outcome) -> Outcome:
    """Keeps the stored plans, and moves on to the next of them if the pod is stuck."""
    if outcome.stored and outcome.remedy is Remedy.MOVE:
        return replace(outcome, stored=outcome.stored.with_next_shape())
    return outcome


def _with_new_plan(outcome: Outcome, new: Stored) -> Outcome:
    if outcome.stored and outcome.stored.awaits_correction and (account := oom.account(new)):
        outcome = replace(outcome, news=(*outcome.news, Finding(Reason.RECOVERING, account)))
    return replace(outcome, stored=new)
