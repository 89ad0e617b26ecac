"""The life of a planning Job: start it, read its answer, and say why there is none.

The answer is a line of JSON in the log of the Job's pod, so the Job needs no access to the API. A
pass never waits for it: each call of `advance` takes the Job as far as it can go now. `reconcile`
deletes the Job once the answer or the failure has been stored.
"""

import re
from datetime import datetime

from kubefit_core.cluster import api
from kubefit_core.cluster.mirror import key_of
from kubefit_core.cluster.names import Object
from kubefit_core.cluster.pod import Pod
from kubefit_core.plan import PLAN_VERSION, Refusal
from kubefit_core.planning_job import PlanAnswer
from kubefit_operator.cluster import diagnosis, polling
from kubefit_operator.cluster.children import Children
from kubefit_operator.cluster.messages import Rejection
from kubefit_operator.manifests.job import DEADLINE_SECONDS, PLANNER
from kubefit_operator.planning.job_slots import FAIR_SECONDS, JobSlots, age_seconds, has_ended
from kubefit_operator.planning.request import JobRequest
from kubefit_operator.reasons import Finding, Reason, sentence
from kubefit_operator.records.failure import PlanningFailure
from kubefit_operator.records.stored import Stored
from kubefit_operator.state import PlanningState

_MOST_FAIR_SHARES = 3
_JOB_UID = "batch.kubernetes.io/controller-uid"
_LOG_LINES = 64  # the runtime cuts a long line into 16 KiB pieces, and each counts

_QUEUED = Finding(Reason.PLANNING, "Waiting for other models' planning Jobs.")
_NOT_OFFERED = Finding(
    Reason.PLANNING_FAILED, "The planning Job answered with hardware that it was not offered."
)


async def advance(
    request: JobRequest, children: Children, slots: JobSlots, now: datetime
) -> Stored | PlanningState:
    """Returns the new plan, or why there is none yet."""
    jobs, last = children.cache.jobs, request.last_failure
    name = request.manifest["metadata"]["name"]
    # While a retry is under way, status keeps the last failure, so that it does not flicker.
    failed = after(request, last, now)
    if last and last.holds_at(now):
        return failed
    if not jobs.get(key_of(request.manifest)):
        await children.prune(jobs, but=None)
        if not slots.take(children.owner.key):
            return PlanningState(failed.finding or _QUEUED, last, name)
    job = await children.create(jobs, request.manifest)

    # A Job that is stuck must not keep others waiting. One that is only slow gets longer each try.
    age, tries = age_seconds(job, now), 1 + (last.attempts if last else 0)
    must_make_way = age > FAIR_SECONDS * min(tries, _MOST_FAIR_SHARES) and slots.are_wanted
    answer = await _read(children, job, age, must_make_way=must_make_way)
    if isinstance(answer, Finding):
        if answer.reason == Reason.PLANNING:
            return PlanningState(failed.finding or answer, last, name, polling.poll_seconds(age))
        why = answer
    elif refusal := answer.refusal:
        message = _refusal_message(refusal)
        failure = PlanningFailure(
            job=name, reason=Reason.DOES_NOT_FIT, message=message, refusal=refusal
        )
        return after(request, failure, now)
    elif answer.error:
        why = Finding(Reason.SOURCE_ERROR, _as_opening(answer.error))
    elif stored := request.record(answer.plans, children.cache.inventory, now):
        return stored
    else:
        why = _NOT_OFFERED
    return after(request, PlanningFailure.to_retry(name, why, last, now), now)


def after(request: JobRequest, failure: PlanningFailure | None, now: datetime) -> PlanningState:
    """Returns the state of a model that has no Job running, and whose last one ended so."""
    if failure is None:
        return PlanningState()
    # The notes say which nodes were left out. They change, so they are no part of the failure.
    notes = request.offered.notes if failure.refusal else []
    finding = Finding(failure.reason, " ".join([failure.message, *notes]))
    wait = (failure.retry_at - now).total_seconds() if failure.retry_at else 0
    return PlanningState(finding, failure, recheck_seconds=wait if wait > 0 else None)


async def _read(
    children: Children, job: Object, age: float, *, must_make_way: bool
) -> PlanAnswer | Finding:
    """Returns the Job's answer, or a Finding, whose reason is `Planning` if the Job may go on."""
    cluster, (namespace, name), uid = children.cluster, key_of(job), job["metadata"]["uid"]
    pod = next((pod for pod in children.pods(PLANNER) if pod.labels.get(_JOB_UID) == uid), None)
    # The news of a Job's success can come before that of its pod's end.
    pod_is_behind = pod and job.get("status", {}).get("succeeded")
    # The container counts, not the Job: it ends sooner, and a service mesh's sidecar never does.
    if pod and pod.container(PLANNER).has_ended:
        try:
            if answer := answer_in(await cluster.log(pod, PLANNER, _LOG_LINES)):
                return answer
            why = await _obstacle(cluster, job, pod, age)
        except api.KubernetesError as error:
            why = f"Its log is unreadable: {error}"
    elif has_ended(job) and not pod_is_behind:
        trouble = diagnosis.trouble(pod, PLANNER) if pod else None
        why = trouble.message if trouble else None
    else:
        why = await _obstacle(cluster, job, pod, age)
        if not must_make_way:
            waiting = f"Waiting for Job {name}, which reads the model's header."
            return Finding(Reason.PLANNING, why or waiting)
        why = why or "It was slow, and made way for other models' Jobs."
    late = (
        f"Its pod was deleted, or did not finish in {DEADLINE_SECONDS} s; see `kubectl events "
        f"--namespace {namespace} --for job/{name}`."
    )
    return Finding(Reason.PLANNING_FAILED, f"The planning Job gave no answer. {why or late}")


async def _obstacle(cluster: api.Api, job: Object, pod: Pod | None, age: float) -> str | None:
    """Returns what keeps the Job's pod from being made or from running, if anything does."""
    if pod is None:
        warning = await polling.last_warning(cluster, key_of(job)[0], job["metadata"]["uid"], age)
        return warning and diagnosis.why_rejected(Rejection.of(warning))
    if trouble := diagnosis.trouble(pod, PLANNER):
        return trouble.message
    if not pod.container(PLANNER).is_being_set_up:
        return None
    warning = await polling.last_warning(cluster, pod.namespace, pod.uid, age)
    return warning and diagnosis.why_not_set_up(pod, warning)


def answer_in(log: str) -> PlanAnswer | None:
    """Returns the last line that is an answer. A library's warning on stderr may follow it."""
    for line in reversed(log.split("\n")):
        answer = PlanAnswer.parse(line)
        if (
            answer
            and answer.version == PLAN_VERSION
            and (answer.plans or answer.refusal or answer.error)
        ):
            return answer
    return None


def _refusal_message(refusal: Refusal) -> str:
    fixes = f" It would fit with: {sentence('; or '.join(refusal.suggestions))}"
    return _as_opening(refusal.reason) + (fixes if refusal.suggestions else "")


def _as_opening(text: str) -> str:
    """The planner words its reasons to follow a colon. A URL or a field keeps its case."""
    return sentence(re.sub(r"^[a-z]+(?= )", lambda word: word[0].capitalize(), text))
