"""The life of a planning Job: start it, read its answer, and remember a failure in status."""

import re
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from pydantic import ValidationError

from kubefit_core.cluster import api
from kubefit_core.cluster.mirror import key_of
from kubefit_core.cluster.names import QUESTION, Object, annotation
from kubefit_core.plan import PLAN_VERSION, Plan, Refusal
from kubefit_core.planning_job import PlanAnswer
from kubefit_core.record import Record
from kubefit_operator.cluster import pods
from kubefit_operator.cluster.children import Children
from kubefit_operator.manifests.job import DEADLINE_SECONDS, PLANNER
from kubefit_operator.planning.job_slots import FAIR_SECONDS, JobSlots, has_ended
from kubefit_operator.reasons import Finding, Reason, sentence
from kubefit_operator.status import diagnosis

_FIRST_RETRY_SECONDS = 5
_LAST_RETRY_SECONDS = 600
_MOST_TURNS = 3
_JOB = "batch.kubernetes.io/controller-uid"
_LOG_LINES = 64  # the runtime cuts a long line into 16 KiB pieces, and each counts


class Failure(Record):
    """`status.planning`. The Job's name stands for its inputs: new inputs, new attempt."""

    job: str
    reason: Reason
    message: str
    refusal: Refusal | None = None
    attempts: int = 1
    retry_at: datetime | None = None
    """None for a refusal, which the same inputs would only repeat."""

    def holds_at(self, now: datetime) -> bool:
        return self.retry_at is None or now < self.retry_at

    @classmethod
    def on(cls, model: Object) -> "Failure | None":
        try:
            return cls.model_validate(model.get("status", {}).get("planning"))
        except ValidationError:
            return None


@dataclass(frozen=True)
class Progress:
    finding: Finding | None = None
    """Why there is no plan for the current spec."""
    plans: tuple[Plan, ...] = ()
    failure: Failure | None = None
    job: str | None = None
    """The Job that is still needed."""
    job_age: float | None = None
    """Of that Job, unless it still waits for a slot."""

    @property
    def is_under_way(self) -> bool:
        return self.job is not None

    @property
    def is_refusal(self) -> bool:
        return bool(self.failure and self.failure.refusal)

    def seconds_to_wait(self, now: datetime) -> float | None:
        """Until a retry is due, or the Job's Events should be read again."""
        if self.job_age is not None:
            return diagnosis.poll_seconds(self.job_age)
        retry_at = self.failure and self.failure.retry_at
        return (retry_at - now).total_seconds() if retry_at and retry_at > now else None


def answer_in(log: str) -> PlanAnswer | None:
    """The last line that is one. A library's warning on stderr may follow it."""
    for line in reversed(log.split("\n")):
        try:
            answer = PlanAnswer.model_validate_json(line)
        except ValidationError:
            continue
        if answer.version == PLAN_VERSION and (answer.plans or answer.refusal or answer.error):
            return answer
    return None


def _opening(text: str) -> str:
    """The planner words its reasons to follow a colon. A URL or a field keeps its case."""
    return sentence(re.sub(r"^[a-z]+(?= )", lambda word: word[0].capitalize(), text))


def refusal_message(refusal: Refusal) -> str:
    fixes = f" It would fit with: {sentence('; or '.join(refusal.suggestions))}"
    return _opening(refusal.reason) + (fixes if refusal.suggestions else "")


def failed(job: str, finding: Finding, last: Failure | None, now: datetime) -> Failure:
    attempts = last.attempts + 1 if last else 1
    wait = min(_FIRST_RETRY_SECONDS << min(attempts - 1, 16), _LAST_RETRY_SECONDS)
    retry_at = now.replace(microsecond=0) + timedelta(seconds=wait)
    return Failure(job=job, **finding._asdict(), attempts=attempts, retry_at=retry_at)


def after(failure: Failure | None) -> Progress:
    if failure is None:
        return Progress()
    return Progress(Finding(failure.reason, failure.message), failure=failure)


async def _hold_up(cluster: api.Api, job: Object, pod: Object | None, age: float) -> str | None:
    if pod and (trouble := pods.trouble(pod, PLANNER)):
        return trouble.message
    if pod and not pods.is_being_set_up(pod, PLANNER):
        return None
    if not (warning := await diagnosis.last_warning(cluster, pod or job, age)):
        return None
    return diagnosis.not_set_up(key_of(pod)[1], warning) if pod else diagnosis.refused(warning)


async def _outcome(
    children: Children, job: Object, age: float, *, overdue: bool
) -> PlanAnswer | Finding:
    """A Finding whose reason is `Planning` while the Job may go on."""
    cluster, (namespace, name), uid = children.cluster, key_of(job), job["metadata"]["uid"]
    found = (pod for pod in children.pods(PLANNER) if pod["metadata"]["labels"].get(_JOB) == uid)
    pod = next(found, None)
    # The container, not the Job: it ends sooner, and a service mesh's sidecar never does.
    if pod and "terminated" in pods.container_status(pod, PLANNER).get("state", {}):
        try:
            if answer := answer_in(await cluster.log(pod, PLANNER, _LOG_LINES)):
                return answer
            why = await _hold_up(cluster, job, pod, age)
        except api.KubernetesError as error:
            why = f"Its log is unreadable: {error}"
    elif has_ended(job) and not (
        pod and job["status"].get("succeeded")
    ):  # or its pod's news is late
        trouble = pod and pods.trouble(pod, PLANNER)
        why = trouble.message if trouble else None
    else:
        why = await _hold_up(cluster, job, pod, age)
        if not overdue:
            waiting = f"Waiting for Job {name}, which reads the model's header."
            return Finding(Reason.PLANNING, why or waiting)
        why = why or "It was slow, and made way for other models' Jobs."
    late = (
        f"Its pod was deleted, or did not finish in {DEADLINE_SECONDS} s; see `kubectl events "
        f"--namespace {namespace} --for job/{name}`."
    )
    return Finding(Reason.PLANNING_FAILED, f"The planning Job gave no answer. {why or late}")


async def advance(
    children: Children, slots: JobSlots, wanted: Object, last: Failure | None, now: datetime
) -> Progress:
    name, jobs = wanted["metadata"]["name"], children.view.jobs
    if last and last.holds_at(now):
        return after(last)

    if not jobs.get(key_of(wanted)):
        await children.prune(jobs, but=None)
        if not slots.take(children.owner.key, annotation(wanted, QUESTION)):
            queued = Progress(Finding(Reason.PLANNING, "Waiting for other models' planning Jobs."))
            return replace(after(last) if last else queued, job=name)
    job = await children.create(jobs, wanted)
    # One that is stuck must not keep everyone waiting. One that is only slow gets longer each time.
    age, tries = pods.age(job, now), 1 + (last.attempts if last else 0)
    overdue = age > FAIR_SECONDS * min(tries, _MOST_TURNS) and slots.are_wanted
    outcome = await _outcome(children, job, age, overdue=overdue)
    if isinstance(outcome, Finding):
        if outcome.reason == Reason.PLANNING:
            return replace(after(last) if last else Progress(outcome), job=name, job_age=age)
        return after(failed(name, outcome, last, now))
    if refusal := outcome.refusal:
        message = refusal_message(refusal)
        return after(
            Failure(job=name, reason=Reason.DOES_NOT_FIT, message=message, refusal=refusal)
        )
    if outcome.error:
        error = Finding(Reason.SOURCE_ERROR, _opening(outcome.error))
        return after(failed(name, error, last, now))
    return Progress(plans=outcome.plans)
