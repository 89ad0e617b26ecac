"""When a pod that has no room has waited long enough for one of `rollout`'s remedies."""

from datetime import datetime

from kubefit_core.cluster import api
from kubefit_core.cluster.mirror import Key
from kubefit_core.cluster.names import Object, digest
from kubefit_operator.cluster.cache import ClusterCache, neighbours
from kubefit_operator.cluster.pods import Pods, node_of, shortage
from kubefit_operator.manifests.scheduling import SERVER
from kubefit_operator.records.stored import Stored
from kubefit_operator.rollout import unschedulable
from kubefit_operator.rollout.unschedulable import Remedy
from kubefit_operator.settings import OperatorSettings
from kubefit_operator.state import Situation
from kubefit_operator.status import diagnosis


class Stopwatches:
    """How long each model's pods have been stuck just as they are. A restart only delays them."""

    def __init__(self) -> None:
        self._since: dict[Key, tuple[str, float]] = {}

    def seconds(self, key: Key, pods: Pods, deployment: Object, now: float) -> float:
        places = sorted((pod["metadata"]["uid"], node_of(pod)) for pod in pods.alive)
        state = digest(places, deployment["metadata"]["generation"])
        if self._since.get(key, ("", 0))[0] != state:
            self._since[key] = state, now
        return now - self._since[key][1]

    def reset(self, key: Key) -> None:
        self._since.pop(key, None)


class Remedies:
    def __init__(self, cluster: api.Api, settings: OperatorSettings, view: ClusterCache) -> None:
        self._cluster, self._settings, self._view = cluster, settings, view
        self.stopwatches = Stopwatches()

    async def due(
        self, key: Key, now: Situation, time: datetime
    ) -> tuple[Remedy | None, float | None]:
        """What to do now, and how soon to look again."""
        stored, pods, over_quota = now.stored, now.pods, bool(diagnosis.quota(now.refusal or ""))
        if not stored or not unschedulable.is_stuck(pods, over_quota=over_quota):
            self.stopwatches.reset(key)
            return None, None
        patience = unschedulable.patience_seconds(
            stored, self._settings.patience, over_quota=over_quota
        )
        left = patience - self.stopwatches.seconds(key, pods, now.deployment, time.timestamp())
        if left <= 0:
            return await self._remedy(now, stored), patience
        # Pods that have run out of memory will again, so they are not worth waiting beside.
        doomed = pods.outdated and all(shortage(pod, SERVER) for pod in pods.outdated)
        if doomed and not unschedulable.room_made(now.deployment):
            remedy = await self._remedy(now, stored)
            return remedy if remedy is Remedy.MAKE_ROOM else None, left
        return None, left

    async def _remedy(self, now: Situation, stored: Stored) -> Remedy | None:
        pods, inventory = now.pods, self._view.inventory
        if quota := diagnosis.quota(now.refusal or ""):
            remedy = unschedulable.quota_remedy(now, *quota)
        else:
            old_nodes = set(filter(None, map(node_of, pods.outdated)))
            held = [
                inventory.nodes[n] for n in unschedulable.usable_nodes(old_nodes, stored, inventory)
            ]
            others = await neighbours(self._cluster, self._settings.namespaces, old_nodes)
            remedy = unschedulable.remedy(pods, held, others)
        is_spared = stored.recovery and stored.recovery.spares_last_pod and len(pods.ready) == 1
        return None if remedy is Remedy.MAKE_ROOM and is_spared else remedy
