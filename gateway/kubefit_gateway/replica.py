"""One server pod, and what this gateway has seen of it."""

import time
from dataclasses import dataclass, field

from kubefit_core.cluster.names import MODEL, Object

# Under load a replica answers far more often than this, so an older report means that it is quiet.
_REPORT_SECONDS = 2
_BEING_MADE = (None, "ContainerCreating", "PodInitializing")


def pod_essentials(pod: Object) -> Object:
    metadata, status = pod["metadata"], pod.get("status", {})
    ports = (port for each in pod["spec"]["containers"] for port in each.get("ports", ()))
    port = next((port["containerPort"] for port in ports if port.get("name") == "http"), None)
    address = status.get("podIP", "")
    host = f"[{address}]" if ":" in address else address
    conditions = {each["type"]: each["status"] for each in status.get("conditions", ())}
    server: Object = next(
        (each for each in status.get("containerStatuses", ()) if each["name"] == "server"), {}
    )
    state, ended = server.get("state", {}), status.get("phase") in ("Failed", "Succeeded")
    waits_for = state.get("waiting", {}).get("reason")
    return {
        "namespace": metadata["namespace"],
        "name": metadata["name"],
        "model": metadata.get("annotations", {}).get(MODEL, ""),
        "url": f"http://{host}:{port}" if host and port and not ended else None,
        "ready": conditions.get("Ready") == "True",
        "leaving": "deletionTimestamp" in metadata,
        "being_made": "nodeName" in pod["spec"] and not ended and waits_for in _BEING_MADE,
        # The kubelet starts a container again at once, the first time that it ends.
        "running": "running" in state or ("terminated" in state and not server["restartCount"]),
    }


@dataclass(slots=True, eq=False)
class Replica:
    name: str
    url: str
    ready: bool = False
    """As the kubelet has it, which is seconds behind."""
    serving: bool = False
    """The latest word, be it the kubelet's, a failed request's or a probe's."""
    gone: bool = False
    probed: bool = False
    """Whether a task is asking it if it is ready."""
    requests: int = 0
    """From this gateway."""
    tokens: dict[bytes, str] = field(default_factory=dict)
    """What it takes in place of each key that is in its `apiKeySecret` too."""
    _others: int = 0
    _reported_at: float = -float("inf")

    @property
    def load(self) -> int:
        fresh = time.monotonic() - self._reported_at < _REPORT_SECONDS
        return self.requests + (self._others if fresh else 0)

    def report(self, requests: int) -> None:
        """It has that many in hand, from all callers."""
        self._others, self._reported_at = max(0, requests - self.requests), time.monotonic()
