"""A model's status, from what one pass of `reconcile` found. Pure functions."""

from datetime import datetime

from kubefit_core.cluster.names import Object, Owner, selector
from kubefit_operator.cluster.pods import Pods, node_of
from kubefit_operator.hardware.offers import Inventory
from kubefit_operator.hardware.target import Target
from kubefit_operator.manifests.scheduling import SERVER
from kubefit_operator.manifests.server import url
from kubefit_operator.reasons import Reason
from kubefit_operator.records.pins import Pin
from kubefit_operator.records.stored import Stored
from kubefit_operator.state import Situation
from kubefit_operator.status.conditions import conditions

_GATEWAYS_FIELD = "wantedAt"


def written(model: Object) -> Object:
    """The part of its status that is the operator's."""
    return {name: part for name, part in model.get("status", {}).items() if name != _GATEWAYS_FIELD}


def awaits_first_plan(model: Object) -> bool:
    known = model.get("status", {})
    reasons = {condition.get("reason") for condition in known.get("conditions", ())}
    return Reason.PLANNING in reasons and "url" not in known


def desired_replicas(model: Object) -> int:
    stated = model.get("spec", {}).get("replicas", 1)
    return int(model.get("status", {}).get("desiredReplicas", stated))


def sites_in_use(stored: Stored, pods: Pods, inventory: Inventory) -> list[Target]:
    """Of each current pod that has a node."""
    return [stored.site_of(inventory.labels(node_of(pod))) for pod in pods.current if node_of(pod)]


def _cards_in_use(stored: Stored, pods: Pods, inventory: Inventory) -> str:
    sites = sites_in_use(stored, pods, inventory) or stored.plan_sites[:1]
    return ",".join(sorted({site.cards(stored.plan.units) for site in sites}))


def status(model: Object, now: Situation, inventory: Inventory, time: datetime) -> Object:
    owner, stored, failure = Owner.of(model), now.stored, now.progress.failure
    result = {
        "observedGeneration": model["metadata"]["generation"],
        "conditions": conditions(model, now, time),
        "replicas": len(now.pods.alive),
        "readyReplicas": len(now.pods.ready),
        "selector": selector(owner.selector(SERVER)),
    }
    if now.scaling:
        result["desiredReplicas"] = now.replicas
        result |= {"capabilities": [*now.scaling.capabilities]} if now.scaling.capabilities else {}
        result |= {"autoscaleNote": now.scaling.note} if now.scaling.note else {}
    if failure:
        result["planning"] = failure.to_dict()
    if pin := Pin.of(stored) if stored else Pin.on(model):
        result["pin"] = pin.to_dict()
    if stored:
        result["plan"], result["url"] = stored.plan.to_dict(), url(owner)
        result["gpu"] = _cards_in_use(stored, now.pods, inventory)
        result["memory"] = stored.memory
    elif failure and failure.refusal:
        result["plan"] = failure.refusal.to_dict()
    return result
