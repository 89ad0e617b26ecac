"""What the operator learns of a model's source: its claims' modes, and a download's progress."""

from contextlib import suppress

from kubefit_core.cluster import api
from kubefit_core.cluster.mirror import Mirror
from kubefit_core.cluster.names import Object
from kubefit_core.sources import progress
from kubefit_core.spec import ModelSpec
from kubefit_operator.cluster.pods import Pods, container_status
from kubefit_operator.manifests import source
from kubefit_operator.manifests.scheduling import SERVER

POLL_SECONDS = 5  # a log line is no change to a pod, so no watch brings it

_MANY_NODES = {"ReadWriteMany", "ReadOnlyMany"}
_LOG_LINES = 5


def shared_claims(claims: Mirror, namespace: str, spec: ModelSpec) -> frozenset[str]:
    """Those of its claims that several nodes may mount at once."""
    name = source.source_claim(spec) or source.cache_claim(spec)
    claim = claims.get((namespace, name)) if name else None
    if name and claim and _MANY_NODES.intersection(claim["spec"].get("accessModes", ())):
        return frozenset([name])
    return frozenset()


def may_be_downloading(pods: Pods) -> list[tuple[Object, str]]:
    """The pods and containers that run while none is ready."""
    return [
        (pod, name)
        for pod in ([] if pods.ready else pods.current)
        for name in (source.DOWNLOAD, SERVER)
        if "running" in container_status(pod, name).get("state", {})
    ]


async def under_way(cluster: api.Api, pods: Pods) -> str | None:
    """Such as `downloading the model (40% of 4.7 GiB)`, from the oldest pod's log."""
    for pod, container in may_be_downloading(pods)[:1]:
        with suppress(api.KubernetesError, TimeoutError):
            lines = progress.LINE.findall(await cluster.log(pod, container, _LOG_LINES))
            return lines[-1] if lines and "(100%" not in lines[-1] else None
    return None
