"""What keeps a pod from starting, from Kubernetes' words into plain ones that say what to do."""

import re

from kubefit_core.cluster import api
from kubefit_core.cluster.names import Object
from kubefit_operator.reasons import sentence

_USUAL_SECONDS = 4  # for a pod to be made and set up
_VOLUME = re.compile(
    r"unbound immediate PersistentVolumeClaims|persistentvolumeclaim \".*\" (not found|is being)"
    r"|didn't find available persistent volumes"
)
_QUOTA = re.compile(r"exceeded quota: (\S+), requested: (\S+), used: (\S+), limited: (\S+)")


def is_about_a_volume(scheduler_says: str) -> bool:
    return bool(_VOLUME.search(scheduler_says))


def unschedulable(pod: str, why: str) -> str:
    if is_about_a_volume(why):
        return (
            f"Pod {pod} waits for a volume that is missing or not bound; see `kubectl describe "
            f"pvc`. The scheduler says: {sentence(why.replace('. not found', ''))}"
        )
    return f"No node has room for pod {pod}: {sentence(why)}"


def waiting(pod: str, state: Object) -> str:
    """Of a container that the kubelet cannot start."""
    reason = state.get("reason", "")
    why = sentence(state.get("message") or reason)
    if "Image" in reason or reason == "RegistryUnavailable":
        return (
            f"The image of pod {pod} cannot be pulled. Check the Helm values image, cudaImage and "
            f"imagePullSecrets. The node says: {why}"
        )
    return f"Pod {pod} cannot start: {why}"


def quota(refusal: str) -> list[dict[str, str]] | None:
    """The amounts requested, used and allowed of the resources that a quota has run out of."""
    if not (found := _QUOTA.search(refusal)):
        return None
    lists = found.groups()[1:]
    return [dict(re.findall(r"([^,=]+)=([^,]+)", amounts)) for amounts in lists]


def resource_of(quota_name: str) -> str:
    """As a pod names what a quota counts: `memory` for `requests.memory`."""
    return re.sub(r"^(requests\.|limits\.|count/)", "", quota_name)


def refused(refusal: str) -> str:
    """Of a pod that the API server would not create. Without its name, which is new each time."""
    if found := _QUOTA.search(refusal):
        name, requested, used, allowed = found.groups()
        return (
            f"The namespace is over its quota {name}: a pod needs {requested}, and {used} of "
            f"{allowed} is in use. Raise the quota, or stop other pods."
        )
    why = re.sub(r'^(Error creating: )?(pods "[^"]*" is forbidden: )?', "", refusal)
    return f"The cluster's admission rules refused a pod: {sentence(why)}"


def poll_seconds(age: float) -> float:
    """How soon to read the Events of something that old again."""
    return min(max(_USUAL_SECONDS, age / 4), 30)


async def last_warning(cluster: api.Api, item: Object, age: float) -> str | None:
    """The newest Event about a pod or a Job that is slow to start, unless it is good news."""
    if age < _USUAL_SECONDS:
        return None
    metadata = item["metadata"]
    about = f"involvedObject.uid={metadata['uid']}"
    events = await cluster.list(api.EVENTS, metadata["namespace"], fields=about)
    last = max(events, key=lambda event: int(event["metadata"]["resourceVersion"]), default={})
    return str(last.get("message", "")) if last.get("type") == "Warning" else None


def not_set_up(pod: str, warning: str) -> str:
    what = "a volume or a Secret" if "olume" in warning else "its node"
    return f"Pod {pod} waits for {what}: {sentence(warning)}"
