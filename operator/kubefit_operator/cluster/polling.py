"""Asks for what no watch brings: the log and the Events of something that is slow to start.

A new log line or Event is no change to a pod, so these are read again on a timer, and only while
a pod or a Job is starting.
"""

from contextlib import suppress
from datetime import datetime
from typing import NamedTuple

from kubefit_core.cluster import api
from kubefit_core.cluster.pod import Pod
from kubefit_core.sources.progress import DownloadStatus
from kubefit_operator.cluster import diagnosis
from kubefit_operator.cluster.pods import Pods

_USUAL_SECONDS = 4  # for a pod to be made and set up
_DOWNLOAD_POLL_SECONDS = 5


class Startup(NamedTuple):
    """How the start of a model's oldest starting pod is going."""

    download: DownloadStatus | None = None
    set_up_problem: str | None = None
    recheck_seconds: float | None = None


async def startup(cluster: api.Api, pods: Pods, now: datetime) -> Startup:
    """Reads the log of a pod that runs while none is ready, or else the Events of one."""
    containers = [(pod, diagnosis.active_container(pod)) for pod in pods.current]
    for pod, container in containers:
        if container.is_running and not pods.ready:
            download = await _download(cluster, pod, container.name)
            return Startup(download, recheck_seconds=_DOWNLOAD_POLL_SECONDS)
    for pod, container in containers:
        if container.is_being_set_up:
            age = (now - pod.created_at).total_seconds()
            warning = await last_warning(cluster, pod.namespace, pod.uid, age)
            problem = warning and diagnosis.why_not_set_up(pod, warning)
            return Startup(set_up_problem=problem, recheck_seconds=poll_seconds(age))
    return Startup()


def poll_seconds(age: float) -> float:
    """Returns how soon to read the Events of something that many seconds old again."""
    return min(max(_USUAL_SECONDS, age / 4), 30)


async def last_warning(cluster: api.Api, namespace: str, uid: str, age: float) -> str | None:
    """Returns the newest Event about a pod or a Job that is slow to start, if that is a warning."""
    if age < _USUAL_SECONDS:
        return None
    events = await cluster.list(api.EVENTS, namespace, fields=f"involvedObject.uid={uid}")
    last = max(events, key=lambda event: int(event["metadata"]["resourceVersion"]), default={})
    return str(last.get("message", "")) if last.get("type") == "Warning" else None


async def _download(cluster: api.Api, pod: Pod, container: str) -> DownloadStatus | None:
    with suppress(api.KubernetesError, TimeoutError):
        progress = DownloadStatus.last_in(await cluster.log(pod, container, lines=5))
        return progress if progress and progress.percent < 100 else None
    return None
