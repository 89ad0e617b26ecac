"""The disruption budget and the NetworkPolicy of a model."""

from kubefit_core import pod
from kubefit_core.cluster.names import Object, Owner
from kubefit_operator.hardware.target import Labels, Requirement, require_same
from kubefit_operator.manifests.scheduling import SERVER


def _metadata(owner: Owner) -> Object:
    """Not the model's own name, which users are apt to give to theirs."""
    return owner.metadata(owner.name_with(owner.id), SERVER)


def selects(budget: Object, labels: Labels) -> bool:
    if (selector := budget["spec"].get("selector")) is None:
        return False
    exact = selector.get("matchLabels", {})
    others = map(Requirement.model_validate, selector.get("matchExpressions", ()))
    return all(requirement.holds(labels) for requirement in (*require_same(exact, exact), *others))


def budget(owner: Owner, lost: int) -> Object:
    """One replica may be evicted at a time, beside the `lost` ones that are not coming back."""
    spec = {
        "selector": {"matchLabels": owner.selector(SERVER)},
        "maxUnavailable": 1 + lost,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
    }
    kind = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"}
    return kind | {"metadata": _metadata(owner), "spec": spec}


def network_policy(owner: Owner, callers: tuple[Object, ...]) -> Object:
    """An empty list of peers would let everyone in, so no callers means no rule."""
    rule = {"from": list(callers), "ports": [{"port": pod.PORT, "protocol": "TCP"}]}
    spec = {
        "podSelector": {"matchLabels": owner.selector(SERVER)},
        "policyTypes": ["Ingress"],
        "ingress": [rule] if callers else [],
    }
    kind = {"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy"}
    return kind | {"metadata": _metadata(owner), "spec": spec}
