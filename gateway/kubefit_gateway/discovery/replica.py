"""One server pod, and what this gateway has seen of it."""

import asyncio
import time
from dataclasses import dataclass, field

from kubefit_core.cluster.names import MODEL, Object
from kubefit_core.cluster.pod import Pod

# Under load a replica answers far more often than this, so an older report means that it is quiet.
_REPORT_SECONDS = 2


def pod_essentials(item: Object) -> Object:
    """Returns what the gateway keeps of a pod."""
    pod = Pod.of(item)
    server = pod.container("server")
    ports = (port for each in item["spec"]["containers"] for port in each.get("ports", ()))
    port = next((port["containerPort"] for port in ports if port.get("name") == "http"), None)
    host = f"[{pod.address}]" if ":" in pod.address else pod.address
    is_stuck = server.waiting_reason and not server.is_being_set_up
    return {
        "namespace": pod.namespace,
        "name": pod.name,
        "model": pod.annotations.get(MODEL, ""),
        "url": f"http://{host}:{port}" if host and port and not pod.has_ended else None,
        "ready": pod.is_ready,
        "leaving": pod.deletion_deadline is not None,
        "placed": bool(pod.node) and not pod.has_ended and not is_stuck,
        # The kubelet starts a container again at once, the first time that it ends.
        "running": server.is_running or (server.has_ended and not server.restarts),
    }


@dataclass(slots=True, eq=False)
class Replica:
    """A pod that has an address and is not being deleted."""

    name: str
    url: str
    ready: bool = False
    """This is the kubelet's word, which is seconds behind."""
    serving: bool = False
    """This is the latest word, be it the kubelet's, a failed request's or a probe's."""
    probing: asyncio.Task[None] | None = None
    """This task is asking it whether it is ready."""
    requests: int = 0
    """It has this many in hand from this gateway."""
    tokens: dict[bytes, str] = field(default_factory=dict)
    """It takes these in place of the keys that are in its `apiKeySecret` too."""
    _others_requests: int = 0
    _reported_at: float = -float("inf")

    @property
    def load(self) -> int:
        """How many requests it has in hand, from all gateways and direct callers."""
        is_fresh = time.monotonic() - self._reported_at < _REPORT_SECONDS
        return self.requests + (self._others_requests if is_fresh else 0)

    def report(self, load: int) -> None:
        """Takes the load that the replica has stated with a response."""
        self._others_requests = max(0, load - self.requests)
        self._reported_at = time.monotonic()
