"""The numbers that steer Kubernetes through a rollout or a drain. Pure functions."""

from kubefit_core.cluster.names import Object
from kubefit_core.cluster.pod import Pod
from kubefit_operator.cluster import diagnosis, messages
from kubefit_operator.cluster.pods import Pods
from kubefit_operator.manifests.source import DOWNLOAD
from kubefit_operator.state import Observed, Outcome

_LONGEST_START_SECONDS = 3600  # a large model downloads for that long


def replicas(wanted: int, pods: Pods) -> int:
    """Returns 0 while the kubelet refuses the pods, or a ReplicaSet would make them for ever."""
    is_refused = any(map(messages.was_refused_its_slices, pods.failed))
    return 0 if is_refused and not pods.ready else wanted


def room_made(deployment: Object) -> int:
    """Returns how many old pods have been allowed to stop before a new one is ready."""
    rolling = deployment.get("spec", {}).get("strategy", {}).get("rollingUpdate", {})
    count = rolling.get("maxUnavailable")
    return count if isinstance(count, int) else 0


def max_unavailable(pods: Pods, room: int) -> int | str:
    """Returns `room`, unless there is no old pod, or none that is worth keeping."""
    if not pods.outdated:
        return 0
    new_pod_waits = any(pod.is_unschedulable for pod in pods.current)
    is_blocked = new_pod_waits or all(pod.is_unschedulable for pod in pods.outdated)
    if is_blocked and not any(map(_may_serve, pods.alive)):
        return "100%"  # there is nothing to lose, and a broken pod may hold the only card
    return room


def _may_serve(pod: Pod) -> bool:
    """An old pod that is merely unready may serve again, and once gone it would not come back."""
    short = diagnosis.out_of_memory(pod)
    card_is_too_full = short and short.shortage.memory == "gpu"
    containers = *pod.containers.values(), pod.container(DOWNLOAD)
    is_running = any(container.is_running for container in containers)
    return pod.is_ready or (is_running and not card_is_too_full)


def lost_replicas(observed: Observed, outcome: Outcome, patience: float) -> int:
    """Counts the replicas that a drain should not wait for: rejected, or unready for too long."""
    pods = outcome.pods
    lost = max(0, outcome.replicas - len(pods.alive)) if observed.rejection else 0
    for pod in pods.alive:
        seconds = (observed.now - (pod.readiness_changed_at or pod.created_at)).total_seconds()
        limit = patience if diagnosis.trouble(pod) else _LONGEST_START_SECONDS
        if not pod.is_ready and seconds >= limit:
            lost += 1
    return min(lost, max(0, outcome.replicas - len(pods.ready)))
