"""Where `reconcile` and the policy meet."""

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
from kubefit_operator.clock import Clock
from kubefit_operator.cluster.cache import ClusterCache
from kubefit_operator.cluster.children import Children
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.records.autoscale import AutoscaleRecord
from kubefit_operator.rollout.cache_volume import VolumeProvider
from kubefit_operator.scaling_decision import NO_GATEWAY, ScalingDecision
from kubefit_operator.settings import OperatorSettings
from kubefit_operator.state import Observed, Outcome

# A volume that has just left another node, or a race in the kubelet, gives warnings that pass.
_SET_UP_SECONDS = 120
_LONGEST_WAKE = 600  # seconds on a node; after that the model is not called Ready


@dataclass
class _Tracked:
    uid: str
    keeper: VolumeProvider
    wanted_at: str
    """The last value seen. It is only compared, since the gateway's clock is not ours."""
    version: tuple[str, str] | None = None
    """As `AutoscaleRecord.proven` and `AutoscaleRecord.revision`, for what is deployed now."""
    failure: Finding | None = None
    verdict: ScalingDecision | None = None
    bygones: frozenset[str] = frozenset()
    """Pods that a node ended before the model last slept. Kubernetes keeps them for long."""

    def without_bygones(self, model: Object, outcome: Outcome) -> Outcome:
        before, failed = _ready_reason(model), outcome.pods.failed
        if (
            before == Reason.SLEEPING
            or outcome.pods.ready
            or (before == Reason.WAKING and not self.verdict)
        ):
            self.bygones = frozenset(pod.uid for pod in failed)
        lately = tuple(pod for pod in failed if pod.uid not in self.bygones)
        return replace(outcome, pods=replace(outcome.pods, failed=lately))


def _ready_reason(model: Object) -> str | None:
    conditions = model.get("status", {}).get("conditions", ())
    return next((each.get("reason") for each in conditions if each["type"] == "Ready"), None)


def _version(outcome: Outcome) -> str:
    """What must start once before it sleeps, beside a new pod template."""
    assert outcome.stored
    spec = outcome.stored.spec.without_counts()
    files = [file.to_dict() for file in outcome.stored.plan.files]
    claim = outcome.volume.claim
    return digest(spec.to_dict(), files, claim and claim["metadata"]["uid"])


class Scaler:
    def __init__(
        self,
        cluster: api.Api,
        settings: OperatorSettings,
        view: ClusterCache,
        wake: Callable[[Key], None],
        clock: Clock,
    ) -> None:
        self._settings, self._view, self._clock = settings, view, clock
        read_room = partial(room.read, cluster, settings.namespaces, view)
        self.loop = Loop(settings.patience.turn_seconds, read_room, wake)
        self._tracked: dict[Key, _Tracked] = {}

    def forget(self, key: Key) -> None:
        self._tracked.pop(key, None)
        self.loop.forget(key)

    def observe(self, observed: Observed) -> Observed:
        """Begins a pass, with the replicas that were last decided."""
        key, uid = observed.owner.key, observed.owner.uid
        stated = facts.autoscale_of(observed.model)
        if key in self._tracked and (not stated or self._tracked[key].uid != uid):
            self.forget(key)
        if not stated:
            return observed
        if key not in self._tracked:
            memo = AutoscaleRecord.on(observed.deployment)
            keeper = VolumeProvider(
                memo, self._settings.patience.unschedulable_seconds, self._clock
            )
            self._tracked[key] = _Tracked(uid, keeper, memo.answered)
        last = self._tracked[key].verdict
        replicas = last.replicas if last else observed.deployment.get("spec", {}).get("replicas", 0)
        return replace(observed, replicas=replicas, scaling=last)

    def waits_for_turn(self, key: Key) -> bool:
        state = self.loop.get(key)
        return bool(state and state.wait and state.wait.for_turn)

    async def provide_volume(
        self, observed: Observed, outcome: Outcome, children: Children, *, may_add: bool
    ) -> Outcome:
        key, stated = observed.owner.key, facts.autoscale_of(observed.model)
        if not stated or not outcome.stored:
            return outcome
        terms = facts.terms(stated, outcome.stored, self._settings)
        volume = await self._tracked[key].keeper.provide(
            children,
            outcome.stored,
            observed.pods,
            may_sleep=not terms.min_replicas,
            max_replicas=terms.max_replicas,
            waits_for_turn=self.waits_for_turn(key),
            may_add=may_add,
        )
        return replace(outcome, volume=volume)

    def decide(self, observed: Observed, outcome: Outcome) -> Outcome:
        model = observed.model
        key, stated, clock = key_of(model), facts.autoscale_of(model), self._clock.monotonic()
        if not stated or not outcome.stored:
            return outcome
        tracked, terms = self._tracked[key], facts.terms(stated, outcome.stored, self._settings)
        outcome = tracked.without_bygones(model, outcome)
        seen = facts.seen(terms, observed, outcome, self._view.inventory, self._settings)
        memo = tracked.keeper.record
        state = self.loop.get(key) or ScaledModel(
            seen, outcome.replicas, home=memo.home, capabilities=memo.capabilities
        )
        state.seen = seen
        version, revision = _version(outcome), annotation(outcome.template, REVISION)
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
        memo = tracked.keeper.record = memo.model_copy(update=learnt)
        tracked.failure = (
            (facts.failure(observed, outcome) or tracked.failure) if state.crashed else None
        )
        for_turn, before = self.waits_for_turn(key), _ready_reason(model)
        placed_for = clock - (state.placed_since or clock)
        slow, overdue = placed_for > _LONGEST_WAKE, demand.is_overdue(state, clock)
        yielded = before == Reason.SERVING and (state.gave_way or for_turn)
        tracked.verdict = ScalingDecision(
            replicas=state.replicas,
            asked=state.asked,
            memo=memo.to_json(),
            note=NO_GATEWAY if terms.min_replicas > stated.fewest else outcome.volume.note,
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
        )
        return replace(outcome, replicas=state.replicas, scaling=tracked.verdict)
