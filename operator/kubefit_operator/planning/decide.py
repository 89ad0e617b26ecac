"""Whether a model keeps its plan, moves to its next shape, or is planned again."""

from dataclasses import dataclass, replace

from pydantic import ValidationError

from kubefit_core.cluster.names import REFRESH, Object, annotation
from kubefit_core.spec import ModelSpec
from kubefit_operator.planning import job, oom
from kubefit_operator.planning.job import Progress
from kubefit_operator.planning.request import Asker
from kubefit_operator.reasons import Finding, Reason, sentence
from kubefit_operator.records.stored import PlanInputs, Stored
from kubefit_operator.rollout.upgrades import HELD, Upgrades, is_held
from kubefit_operator.state import Situation


def _complaint(error: ValidationError) -> Finding:
    problems = (f"{'.'.join(['spec', *map(str, e['loc'])])}: {e['msg']}" for e in error.errors())
    return Finding(Reason.INVALID_SPEC, sentence("; ".join(problems)))


def _next_shape(stored: Stored) -> Stored:
    """A node that was avoided may be the only one with room."""
    if (known := stored.recovery) and known.avoided:
        before = known.before if known.correction else None
        stored = stored.with_recovery(avoided=(), proven=False, before=before)
    return stored.model_copy(update={"moves": stored.moves + (len(stored.plans) > 1)})


def _with_new_plan(now: Situation, new: Stored) -> Situation:
    account = now.stored and now.stored.awaits_correction and oom.account(new)
    news = (Finding(Reason.RECOVERING, account),) if account else ()
    return replace(now, stored=new, news=now.news + news)


@dataclass(frozen=True)
class Choice:
    model: Object
    asker: Asker
    upgrades: Upgrades

    async def make(self, now: Situation, *, move: bool) -> Situation:
        """The same situation with the plan to serve now, or with why the spec has none."""
        try:
            spec = ModelSpec.model_validate(self.model.get("spec"))
        except ValidationError as error:
            return await self._keep_serving(
                replace(now, progress=Progress(_complaint(error))), move
            )
        refresh = annotation(self.model, REFRESH)
        inputs, stored = PlanInputs.of(spec, refresh, self.asker.settings), now.stored
        if stored and stored.inputs.asked == inputs.asked:
            return await self._follow(now, stored, spec, inputs, move)

        question = self.asker.question(spec, inputs, stored, refresh)
        new, progress = await self.asker.ask(question, question.last_failure(self.model))
        now = replace(now, progress=progress)
        return replace(now, stored=new) if new else await self._keep_serving(now, move)

    async def _follow(
        self, now: Situation, stored: Stored, spec: ModelSpec, inputs: PlanInputs, move: bool
    ) -> Situation:
        """For a spec whose source and sizes are those of the stored plan."""
        is_edited = stored.spec.without_counts() != spec.without_counts()
        is_current = stored.inputs.engine == inputs.engine
        is_upgrade = not is_current and not is_edited
        if is_current:
            stored = stored.model_copy(update={"spec": spec})
            stored = stored.with_recovery(spares_last_pod=False) if is_edited else stored
        kept = replace(now, stored=_next_shape(stored) if move else stored)
        if is_upgrade and is_held(self.model):
            return replace(kept, upgrade=HELD)
        has_other_offers = move and stored.market != self.asker.children.view.market(spec).digest
        if is_current and not (stored.is_borrowed or stored.awaits_correction or has_other_offers):
            return kept

        question = self.asker.question(spec, inputs, stored, annotation(self.model, REFRESH))
        last = question.last_failure(self.model)
        if is_upgrade and not (last and last.holds_at(self.asker.time)):
            working = now.is_working and not stored.awaits_correction
            if waits := self.upgrades.take_turn(
                self.model, working=working, serving=bool(now.pods.ready)
            ):
                return replace(kept, upgrade=waits, progress=job.after(last))
        new, progress = await self.asker.ask(question, last)
        now = replace(now, progress=progress, stored=stored)
        if new:
            return _with_new_plan(now, new)
        if stored.awaits_correction and (why := progress.finding) and progress.is_refusal:
            return replace(now, stored=stored.with_recovery(refusal=why.message))
        return now

    async def _keep_serving(self, now: Situation, move: bool) -> Situation:
        """While an edit has no plan, the last spec that had one still moves and recovers."""
        stored, edit = now.stored, now.progress
        if not stored or edit.is_under_way:
            return now
        if not stored.awaits_correction or (stored.recovery and stored.recovery.refusal):
            return replace(now, stored=_next_shape(stored)) if move else now
        engine = PlanInputs.of(stored.spec, "", self.asker.settings).engine
        if engine != stored.inputs.engine and is_held(self.model):
            return replace(now, upgrade=HELD)

        inputs = stored.inputs.model_copy(update={"engine": engine})
        new, own = await self.asker.ask(self.asker.question(stored.spec, inputs, stored, ""), None)
        now = replace(now, progress=replace(edit, job=own.job, job_age=own.job_age))
        if own.failure:  # status has room for one failure, which is the edit's
            return replace(now, stored=stored.with_recovery(refusal=own.failure.message))
        return _with_new_plan(now, new) if new else now
