"""The policy's plain data, from Kubernetes objects."""

import re
from collections import Counter
from contextlib import suppress

from pydantic import ValidationError

from kubefit_core.cluster.names import Object
from kubefit_core.spec import AutoscaleSpec
from kubefit_operator.autoscale.sharing.room import DEVICES, quota_in, taken_by
from kubefit_operator.autoscale.snapshot import ModelSnapshot, PlacedPod, ScalingRules
from kubefit_operator.cluster.pods import is_ready, is_unschedulable, node_of, scheduler_says
from kubefit_operator.hardware.offers import Inventory
from kubefit_operator.manifests.scheduling import SERVER
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.records.stored import Stored
from kubefit_operator.rollout import unschedulable
from kubefit_operator.settings import OperatorSettings
from kubefit_operator.state import Situation
from kubefit_operator.status import conditions


def autoscale_of(model: Object) -> AutoscaleSpec | None:
    """From the newest spec: like `replicas`, it takes effect while an edit has no plan."""
    with suppress(ValidationError):
        return AutoscaleSpec.model_validate(model["spec"].get("autoscale"))
    return None


def terms(stated: AutoscaleSpec, stored: Stored, settings: OperatorSettings) -> ScalingRules:
    fewest = stated.fewest if settings.gateway_url else max(1, stated.fewest)
    return ScalingRules(fewest, stated.most, stated.idle_seconds, stored.plan.concurrency)


def failure(now: Situation) -> Finding | None:
    """Of a pod that had its chance, unlike one that found no node or no quota."""
    wrong = now.pods.trouble(SERVER) if quota_in(now.refusal) else conditions.trouble(now)
    return wrong if wrong and wrong.reason != Reason.UNSCHEDULABLE else None


def _lacking(pod: Object) -> set[str]:
    said = scheduler_says(pod) if is_unschedulable(pod) else ""
    named = {name.rstrip(".,") for name in re.findall(r"Insufficient (\S+)", said)}
    return named | {DEVICES} if "cannot allocate all claims" in said else named


def seen(
    bounds: ScalingRules,
    now: Situation,
    template: Object,
    inventory: Inventory,
    settings: OperatorSettings,
) -> ModelSnapshot:
    stored, pods = now.stored, now.pods
    assert stored
    devices = Counter({DEVICES: stored.plan.units if stored.plan_sites[0].devices else 0})

    def placed(among: list[Object]) -> tuple[PlacedPod, ...]:
        return tuple(
            PlacedPod(
                pod["metadata"]["uid"],
                node_of(pod),
                is_ready(pod),
                taken_by([pod]) + devices,
                pod["status"].get("podIP", ""),
                pod["metadata"]["name"],
            )
            for pod in among
            if node_of(pod)
        )

    takes_turns, quota = not bounds.min_replicas, quota_in(now.refusal)
    nodes = (
        unschedulable.usable_nodes(inventory.nodes.keys(), stored, inventory) if takes_turns else ()
    )
    return ModelSnapshot(
        terms=bounds,
        needs=taken_by([template]) + devices,
        nodes=frozenset(nodes),
        placed=placed(pods.outdated + pods.current),
        draining=placed(pods.draining),
        pending=sum(not node_of(pod) for pod in pods.alive),
        quota=quota,
        rolling=bool(pods.outdated),
        lacking=frozenset(name for pod in pods.current for name in _lacking(pod)),
        failing=bool(failure(now)),
        proven=any(map(is_ready, pods.current)),
        tied="podAffinity" in template["spec"].get("affinity", {}),
        patience=unschedulable.patience_seconds(stored, settings.patience, over_quota=bool(quota)),
    )
