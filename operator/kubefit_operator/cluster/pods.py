"""What a model's pods are doing, and in plain words why one is not serving."""

import re
from dataclasses import dataclass
from datetime import datetime

from kubefit_core.cluster.names import REVISION, Object, annotation
from kubefit_core.shortage import Shortage
from kubefit_operator.manifests.source import DOWNLOAD
from kubefit_operator.reasons import Finding, Reason, sentence
from kubefit_operator.status import diagnosis

_SETTING_UP = "ContainerCreating", "PodInitializing"
_SLICES_REFUSED = "maximum request size for shared resources is 1"  # the device plugin's words


def _condition(pod: Object, kind: str) -> Object:
    return next((c for c in pod["status"].get("conditions", ()) if c["type"] == kind), {})


def age(item: Object, now: datetime) -> float:
    return (now - datetime.fromisoformat(item["metadata"]["creationTimestamp"])).total_seconds()


def unready_seconds(pod: Object, now: datetime) -> float:
    since = _condition(pod, "Ready").get("lastTransitionTime")
    return (now - datetime.fromisoformat(since)).total_seconds() if since else age(pod, now)


def node_of(pod: Object) -> str:
    return str(pod["spec"].get("nodeName", ""))


def is_ready(pod: Object) -> bool:
    return _condition(pod, "Ready").get("status") == "True"


def is_unschedulable(pod: Object) -> bool:
    """Not a pod that a queue such as Kueue is holding back."""
    return not node_of(pod) and _condition(pod, "PodScheduled").get("reason") == "Unschedulable"


def scheduler_says(pod: Object) -> str:
    message = _condition(pod, "PodScheduled").get("message", "")
    return str(re.split(" preemption:| no new claims to deallocate", message)[0])


def awaits_volume(pod: Object) -> bool:
    """Which neither other cards nor more room would change."""
    return diagnosis.is_about_a_volume(scheduler_says(pod))


def is_kept_away_by_affinity(pod: Object) -> bool:
    """The scheduler tests this after a node's labels, room and volumes, so that node has all."""
    return "pod affinity rules" in scheduler_says(pod)


def is_running(pod: Object) -> bool:
    containers = [*pod["status"].get("containerStatuses", ()), container_status(pod, DOWNLOAD)]
    return any("running" in container.get("state", {}) for container in containers)


def refused_its_slices(pod: Object) -> bool:
    return _SLICES_REFUSED in pod["status"].get("message", "")


def container_status(pod: Object, name: str) -> Object:
    kind = "initContainerStatuses" if name == DOWNLOAD else "containerStatuses"
    return next((c for c in pod["status"].get(kind, ()) if c["name"] == name), {})


def _ending(pod: Object, container: str) -> tuple[Object, Object]:
    """The status of the container that the pod has got to, and how it last ended, if it has."""
    status, download = container_status(pod, container), container_status(pod, DOWNLOAD)
    if download and download.get("state", {}).get("terminated", {}).get("exitCode") != 0:
        status = download
    # The last exit stays the answer while it restarts, so that the reason does not flicker.
    state, last = status.get("state", {}), status.get("lastState", {})
    return status, state.get("terminated") or last.get("terminated") or {}


def _last_words(ended: Object) -> str:
    return str(ended.get("message", "")).strip().rpartition("\n")[2]


def shortage(pod: Object, container: str) -> tuple[Shortage, str] | None:
    """If it last ended for want of memory, even if it serves again: which, and in words."""
    name, (status, ended) = pod["metadata"]["name"], _ending(pod, container)
    told = Shortage.told_in(ended.get("message", ""))
    if told and status["name"] == container:
        return told, f"Pod {name} ran out of memory: {sentence(_last_words(ended))}"
    if ended.get("reason") == "OOMKilled":
        return Shortage(memory="host"), f"Pod {name} was killed at its memory limit."
    return None


def last_run(pod: Object, container: str) -> tuple[datetime, datetime] | None:
    """When the run that last ended began and ended."""
    ended = _ending(pod, container)[1]
    if not (ended.get("startedAt") and ended.get("finishedAt")):
        return None
    return datetime.fromisoformat(ended["startedAt"]), datetime.fromisoformat(ended["finishedAt"])


def is_being_set_up(pod: Object, container: str) -> bool:
    """Only the kubelet's Events say why this lasts, as with a volume that cannot be mounted."""
    waiting = _ending(pod, container)[0].get("state", {}).get("waiting", {})
    return waiting.get("reason") in _SETTING_UP


def trouble(pod: Object, container: str) -> Finding | None:
    """None for a pod that is serving or on its way."""
    name, (status, ended) = pod["metadata"]["name"], _ending(pod, container)
    if is_ready(pod):
        return None
    if is_unschedulable(pod):
        return Finding(Reason.UNSCHEDULABLE, diagnosis.unschedulable(name, scheduler_says(pod)))
    if refused_its_slices(pod):
        return Finding(
            Reason.CANNOT_START,
            f"The device plugin on {node_of(pod)} gives a pod only one slice of its card. Turn "
            "off its failRequestsGreaterThanOne and delete the failed pods, or set the Helm value "
            "multipleSlices to false.",
        )
    if why := pod["status"].get("message"):
        return Finding(
            Reason.CANNOT_START, f"Node {node_of(pod)} ended pod {name}: {sentence(why)}"
        )
    waiting = status.get("state", {}).get("waiting")
    if waiting and waiting.get("reason") not in (*_SETTING_UP, "CrashLoopBackOff"):
        return Finding(Reason.CANNOT_START, diagnosis.waiting(name, waiting))
    if short := shortage(pod, container):
        return Finding(Reason.OUT_OF_MEMORY, short[1])
    if not ended:
        return None
    last_words = _last_words(ended)
    if status["name"] == DOWNLOAD and last_words.startswith("error: "):
        return Finding(Reason.SOURCE_ERROR, sentence(last_words.removeprefix("error: ")))
    said = sentence(last_words or f"See `kubectl logs {name}`")
    return Finding(Reason.CRASHING, f"Pod {name} exited with status {ended['exitCode']}: {said}")


@dataclass(frozen=True)
class Pods:
    current: list[Object]
    """Of the newest template."""
    outdated: list[Object]
    draining: list[Object]
    """Deleted, but still holding their cards."""
    failed: list[Object]
    """Of the newest template, refused or evicted by their node. Kubernetes replaces these."""

    @classmethod
    def sort(cls, pods: list[Object], template: Object, now: datetime) -> "Pods":
        def revision(of: Object) -> str:
            return annotation(of, REVISION)

        alive, draining, failed = [], [], []
        for pod in sorted(pods, key=lambda pod: pod["metadata"]["creationTimestamp"]):
            if pod["status"].get("phase") in ("Failed", "Succeeded"):
                if revision(pod) == revision(template) and "message" in pod["status"]:
                    failed.append(pod)
            elif "deletionTimestamp" not in pod["metadata"]:
                alive.append(pod)
            elif datetime.fromisoformat(pod["metadata"]["deletionTimestamp"]) > now:
                draining.append(pod)  # any later, and its node is not answering

        # `kubectl rollout restart` makes a new ReplicaSet of the same revision.
        same = [pod for pod in alive if revision(pod) == revision(template)]
        sets = [pod["metadata"]["labels"].get("pod-template-hash") for pod in same]
        current = [pod for pod, of in zip(same, sets, strict=True) if of == sets[-1]]
        return cls(current, [pod for pod in alive if pod not in current], draining, failed)

    @property
    def alive(self) -> list[Object]:
        return self.current + self.outdated

    @property
    def ready(self) -> list[Object]:
        return [pod for pod in self.alive if is_ready(pod)]

    def trouble(self, container: str) -> Finding | None:
        """The first thing wrong with the newest template's pods."""
        replaced = any(node_of(pod) for pod in self.current)
        suspects = self.current + ([] if replaced else self.failed[-1:])
        return next(filter(None, (trouble(pod, container) for pod in suspects)), None)
