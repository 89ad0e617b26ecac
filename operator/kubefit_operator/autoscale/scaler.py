"""Where `reconcile` and the policy meet."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from kubefit_core.cluster import api
from kubefit_core.cluster.mirror import Key, key_of
from kubefit_core.cluster.names import REVISION, Object, annotation, digest
from kubefit_operator.autoscale import facts
from kubefit_operator.autoscale import replicas as demand
from kubefit_operator.autoscale.loop import Loop
from kubefit_operator.autoscale.model import ScaledModel
from kubefit_operator.autoscale.sharing import room
from kubefit_operator.cluster.cache import ClusterCache
from kubefit_operator.cluster.children import Children
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.records.autoscale import AutoscaleRecord
from kubefit_operator.rollout.cache_volume import Cache, Keeper
from kubefit_operator.scaling_decision import NO_GATEWAY, ScalingDecision
from kubefit_operator.settings import OperatorSettings
from kubefit_operator.state import Situation

# A volume that has just left another node, or a race in the kubelet, gives warnings that pass.
_SET_UP_SECONDS = 120
_LONGEST_WAKE = 600  # seconds on a node; after that the model is not called Ready


@dataclass
class _Tracked:
    uid: str
    keeper: Keeper
    wanted_at: str
    """The last value seen. It is only compared, since the gateway's clock is not ours."""
    version: tuple[str, str] | None = None
    """As `AutoscaleRecord.proven` and `AutoscaleRecord.revision`, for what is deployed now."""
    failure: Finding | None = None
    verdict: ScalingDecision | None = None
    bygones: frozenset[str] = frozenset()
    """Pods that a node ended before the model last slept. Kubernetes keeps them for long."""

    def without_bygones(self, model: Object, now: Situation) -> Situation:
        before, failed = _ready_reason(model), now.pods.failed
        if (
            before == Reason.SLEEPING
            or now.pods.ready
            or (before == Reason.WAKING and not self.verdict)
        ):
            self.bygones = frozenset(pod["metadata"]["uid"] for pod in failed)
        lately = [pod for pod in failed if pod["metadata"]["uid"] not in self.bygones]
        return replace(now, pods=replace(now.pods, failed=lately))


def _ready_reason(model: Object) -> str | None:
    conditions = model.get("status", {}).get("conditions", ())
    return next((each.get("reason") for each in conditions if each["type"] == "Ready"), None)


def _version(now: Situation, cache: Cache) -> str:
    """What must start once before it sleeps, beside a new pod template."""
    assert now.stored
    spec = now.stored.spec.without_counts()
    files = [file.to_dict() for file in now.stored.plan.files]
    return digest(spec.to_dict(), files, cache.claim and cache.claim["metadata"]["uid"])


class Scaler:
    def __init__(
        self,
        cluster: api.Api,
        settings: OperatorSettings,
        view: ClusterCache,
        wake: Callable[[Key], None],
    ) -> None:
        self._settings, self._view = settings, view
        read_room = partial(room.read, cluster, settings.namespaces, view)
        self.loop = Loop(settings.patience.turn_seconds, read_room, wake)
        self._tracked: dict[Key, _Tracked] = {}

    def forget(self, key: Key) -> None:
        self._tracked.pop(key, None)
        self.loop.forget(key)

    def look(self, model: Object, found: Situation) -> Situation:
        """Begins a pass, with the replicas that were last decided."""
        key, uid = key_of(model), model["metadata"]["uid"]
        stated = facts.autoscale_of(model)
        if key in self._tracked and (not stated or self._tracked[key].uid != uid):
            self.forget(key)
        if not stated:
            return found
        if key not in self._tracked:
            memo = AutoscaleRecord.on(found.deployment)
            keeper = Keeper(memo, self._settings.patience.unschedulable_seconds)
            self._tracked[key] = _Tracked(uid, keeper, memo.answered)
        last = self._tracked[key].verdict
        replicas = last.replicas if last else found.deployment.get("spec", {}).get("replicas", 0)
        return replace(found, replicas=replicas, scaling=last)

    def waits_for_turn(self, key: Key) -> bool:
        state = self.loop.get(key)
        return bool(state and state.wait and state.wait.for_turn)

    async def cache(
        self, model: Object, children: Children, now: Situation, *, may_add: bool
    ) -> Cache:
        key, stated = key_of(model), facts.autoscale_of(model)
        if not stated or not now.stored:
            return Cache()
        terms, keeper = facts.terms(stated, now.stored, self._settings), self._tracked[key].keeper
        for_turn = self.waits_for_turn(key)
        return await keeper.provide(
            children, now.stored, terms, now.pods, for_turn=for_turn, may_add=may_add
        )

    def decide(self, model: Object, now: Situation, template: Object, cache: Cache) -> Situation:
        key, stated, clock = key_of(model), facts.autoscale_of(model), time.monotonic()
        if not stated or not now.stored:
            return now
        tracked, terms = self._tracked[key], facts.terms(stated, now.stored, self._settings)
        now = tracked.without_bygones(model, now)
        seen = facts.seen(terms, now, template, self._view.inventory, self._settings)
        memo = tracked.keeper.memo
        state = self.loop.get(key) or ScaledModel(
            seen, now.replicas, home=memo.home, capabilities=memo.capabilities
        )
        state.seen = seen
        version, revision = _version(now, cache), annotation(template, REVISION)
        if tracked.version != (version, revision):
            tracked.version, state.crashed = (version, revision), False
            state.owes_start = tracked.version != (memo.proven, memo.revision)
            if state.wait:
                state.wait.node.refused.clear()  # a new claim may go where the last could not
        wanted_at = model.get("status", {}).get("wantedAt", tracked.wanted_at)
        if wanted_at != tracked.wanted_at:
            tracked.wanted_at = wanted_at
            state.want(clock)
        self.loop.settle(key, state, clock)

        learnt = {
            "answered": memo.answered if state.replicas else wanted_at,
            "proven": "" if state.owes_start else version,
            "revision": "" if state.owes_start else revision,
            "home": memo.home if state.asked else state.home,
            "capabilities": state.capabilities,
        }
        memo = tracked.keeper.memo = memo.model_copy(update=learnt)
        tracked.failure = (facts.failure(now) or tracked.failure) if state.crashed else None
        for_turn, before = self.waits_for_turn(key), _ready_reason(model)
        placed_for = clock - (state.placed_since or clock)
        slow, overdue = placed_for > _LONGEST_WAKE, demand.is_overdue(state, clock)
        yielded = before == Reason.SERVING and (state.gave_way or for_turn)
        tracked.verdict = ScalingDecision(
            replicas=state.replicas,
            asked=state.asked,
            memo=memo.to_json(),
            note=NO_GATEWAY if terms.min_replicas > stated.fewest else cache.note,
            gave_way=state.gave_way,
            owes_start=state.owes_start,
            waking=(before in (Reason.SLEEPING, Reason.WAKING) or yielded) and not slow,
            for_turn=for_turn,
            hopeful=state.may_sleep and not overdue,
            lacks_only_room=state.may_sleep and overdue and not state.crashed,
            last_failure=None if state.staying else tracked.failure,
            over_quota=bool(seen.quota),
            just_placed=placed_for < _SET_UP_SECONDS,
            capabilities=state.capabilities,
            recheck=cache.recheck,
        )
        return replace(now, replicas=state.replicas, scaling=tracked.verdict)
