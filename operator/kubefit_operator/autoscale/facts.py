"""The policy's plain data, from Kubernetes objects."""

from collections import Counter
from contextlib import suppress

from pydantic import ValidationError

from kubefit_core.cluster.names import Object
from kubefit_core.cluster.pod import Pod, requests_in
from kubefit_core.spec import AutoscaleSpec
from kubefit_operator.autoscale.sharing.room import DEVICES, quota_in, taken_by
from kubefit_operator.autoscale.snapshot import ModelSnapshot, PlacedPod, ScalingRules
from kubefit_operator.cluster import diagnosis
from kubefit_operator.cluster.messages import SchedulerReport
from kubefit_operator.cluster.pods import total_requests
from kubefit_operator.hardware.offers import Inventory
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.records.stored import Stored
from kubefit_operator.settings import OperatorSettings
from kubefit_operator.state import Observed, Outcome


def autoscale_of(model: Object) -> AutoscaleSpec | None:
    """From the newest spec: like `replicas`, it takes effect while an edit has no plan."""
    with suppress(ValidationError):
        return AutoscaleSpec.model_validate(model["spec"].get("autoscale"))
    return None


def terms(stated: AutoscaleSpec, stored: Stored, settings: OperatorSettings) -> ScalingRules:
    fewest = stated.fewest if settings.gateway_url else max(1, stated.fewest)
    return ScalingRules(fewest, stated.most, stated.idle_seconds, stored.plan.concurrency)


def failure(observed: Observed, outcome: Outcome) -> Finding | None:
    """Of a pod that had its chance, unlike one that found no node or no quota."""
    if (rejection := observed.rejection) and not rejection.quota:
        return Finding(Reason.CANNOT_START, diagnosis.why_rejected(rejection))
    wrong = outcome.pods.trouble()
    return wrong if wrong and wrong.reason != Reason.UNSCHEDULABLE else None


def _lacking(pod: Pod) -> frozenset[str]:
    report = SchedulerReport.on(pod)
    return report.lacking | {DEVICES} if report.lacks_devices else report.lacking


def seen(
    bounds: ScalingRules,
    observed: Observed,
    outcome: Outcome,
    inventory: Inventory,
    settings: OperatorSettings,
) -> ModelSnapshot:
    stored, pods, template = outcome.stored, outcome.pods, outcome.template
    assert stored
    devices = Counter({DEVICES: stored.plan.units if stored.targets[0].devices else 0})

    def placed(among: tuple[Pod, ...]) -> tuple[PlacedPod, ...]:
        return tuple(
            PlacedPod(
                pod.uid, pod.node, pod.is_ready, taken_by([pod]) + devices, pod.address, pod.name
            )
            for pod in among
            if pod.node
        )

    takes_turns, quota = not bounds.min_replicas, quota_in(observed.exceeded_quota)
    nodes = stored.usable_nodes(inventory.nodes.keys(), inventory) if takes_turns else ()
    return ModelSnapshot(
        terms=bounds,
        needs=total_requests(requests_in(template["spec"])) + Counter(pods=1000) + devices,
        nodes=frozenset(nodes),
        placed=placed(pods.outdated + pods.current),
        draining=placed(pods.draining),
        pending=sum(not pod.node for pod in pods.alive),
        quota=quota,
        rolling=bool(pods.outdated),
        lacking=frozenset(
            name for pod in pods.current if pod.is_unschedulable for name in _lacking(pod)
        ),
        failing=bool(failure(observed, outcome)),
        proven=any(pod.is_ready for pod in pods.current),
        tied="podAffinity" in template["spec"].get("affinity", {}),
        patience=stored.patience_seconds(settings.patience, over_quota=bool(quota)),
    )
