"""Gives a model that may sleep a claim of its own, so that waking is not downloading."""

import time
from dataclasses import dataclass
from typing import NamedTuple

from kubefit_core.cluster import api
from kubefit_core.cluster.names import Object, annotation, digest
from kubefit_core.spec import CacheSpec
from kubefit_operator.autoscale.snapshot import ScalingRules
from kubefit_operator.cluster.children import Children
from kubefit_operator.cluster.pods import Pods, node_of, scheduler_says
from kubefit_operator.manifests import claim, source
from kubefit_operator.reasons import sentence
from kubefit_operator.records.autoscale import AutoscaleRecord
from kubefit_operator.records.stored import Stored

_IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_PROVISIONING = "volume.kubernetes.io/selected-node"

_SEVERAL = "it may have several replicas. Name a ReadWriteMany claim in cache.claim."
_NO_CLASS = "the cluster has no default StorageClass. Make one, or name a claim in cache.claim."
_LATER = "it gets its claim with its next upgrade. See the Planned condition."
_RETRY = "Name a claim in cache.claim, or change kubefit.dev/refresh to try again."


class Cache(NamedTuple):
    claim: Object | None = None
    obstacle: str | None = None
    """Why it needs one and has none."""
    recheck: float | None = None
    """While its pod waits for the claim: how long until that is given up."""
    is_due: bool = False
    """It could have one, if its pods might be replaced."""

    @property
    def name(self) -> str | None:
        return self.claim["metadata"]["name"] if self.claim else None

    @property
    def note(self) -> str | None:
        return self.obstacle and f"Waking will download the model, because {self.obstacle}"


def mounting(stored: Stored, name: str | None) -> Stored:
    """For the pod's template: as if the spec named that claim."""
    if not name or stored.spec.cache:
        return stored
    spec = stored.spec.model_copy(update={"cache": CacheSpec(claim=name)})
    return stored.model_copy(update={"spec": spec})


def _default_class(classes: list[Object]) -> str | None:
    """Of several, Kubernetes takes the newest."""
    marked = [each["metadata"] for each in classes if annotation(each, _IS_DEFAULT) == "true"]
    return max(marked, key=lambda each: each["creationTimestamp"])["name"] if marked else None


def _holds_up(own: Object, pods: Pods) -> bool:
    if not pods.current or any(map(node_of, pods.current)):
        return False
    provisioning = not _is_bound(own) and annotation(own, _PROVISIONING)
    return bool(provisioning) or any("volume" in scheduler_says(p).lower() for p in pods.current)


def _is_bound(own: Object) -> bool:
    return bool(own.get("status", {}).get("phase") == "Bound")


@dataclass
class Keeper:
    """Of one model's claim."""

    memo: AutoscaleRecord
    patience: float
    _stuck_since: float | None = None

    async def provide(
        self,
        children: Children,
        stored: Stored,
        terms: ScalingRules,
        pods: Pods,
        *,
        for_turn: bool = False,
        may_add: bool = True,
    ) -> Cache:
        if stored.spec.cache or source.source_claim(stored.spec):
            return Cache()
        if terms.max_replicas > 1:
            return Cache(obstacle=None if terms.min_replicas else _SEVERAL)
        owner, files, view = children.owner, stored.plan.files, children.view
        name = claim.claim_name(owner, files, self.memo.claims_lost)
        own = view.volume_claims.get((owner.namespace, name))
        storage_class = _default_class(list(view.storage_classes))
        attempt = digest(stored.inputs.source, storage_class)

        # A claim that is not needed any more is kept, since dropping it would restart the pod.
        if not own and terms.min_replicas:
            return Cache()
        if self.memo.claimless and self.memo.claimless[0] == attempt:
            return Cache(obstacle=self.memo.claimless[1])
        if not own and not storage_class:
            return Cache(obstacle=_NO_CLASS)
        if not may_add:
            return Cache(obstacle=_LATER, is_due=True)
        if not own:
            assert storage_class
            try:
                wanted = claim.claim(owner, name, files, storage_class)
                own = await children.create(view.volume_claims, wanted)
            except api.KubernetesError as error:
                if not error.is_refusal:
                    raise
                return self._do_without(attempt, f"its claim was refused: {sentence(str(error))}")

        left = self._patience_left(own, pods, for_turn=for_turn)
        if "deletionTimestamp" not in own["metadata"] and (left is None or left > 0):
            return Cache(own, recheck=left)
        self.memo = self.memo.model_copy(update={"claims_lost": self.memo.claims_lost + 1})
        self._stuck_since = None
        if _is_bound(own) or "deletionTimestamp" in own["metadata"]:
            return await self.provide(children, stored, terms, Pods([], [], [], []))
        return self._do_without(attempt, f"StorageClass {storage_class} gave its claim no volume.")

    def _patience_left(self, own: Object, pods: Pods, *, for_turn: bool) -> float | None:
        """A bound volume holds a pod up if it is where the pod cannot go, and will not soon."""
        if not _holds_up(own, pods) or (for_turn and _is_bound(own)):
            self._stuck_since = None
            return None
        now = time.monotonic()
        self._stuck_since = self._stuck_since or now
        is_being_made = not _is_bound(own) and annotation(own, _PROVISIONING)
        return self.patience * (2 if is_being_made else 1) - (now - self._stuck_since)

    def _do_without(self, attempt: str, why: str) -> Cache:
        self.memo = self.memo.model_copy(update={"claimless": (attempt, f"{why} {_RETRY}")})
        return Cache(obstacle=f"{why} {_RETRY}")
