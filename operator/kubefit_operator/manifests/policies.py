"""Builds a model's PodDisruptionBudget and NetworkPolicy."""

from kubefit_core import pod
from kubefit_core.cluster.names import SERVER, Labels, Object, Owner
from kubefit_operator.hardware.target import Requirement, require_same


def _metadata(owner: Owner) -> Object:
    """The name has a suffix, since users are apt to give the model's own to their policies."""
    return owner.metadata(owner.name_with(owner.id), SERVER)


def selects(budget: Object, labels: Labels) -> bool:
    """Return whether a PodDisruptionBudget covers the pods that have those labels."""
    if (selector := budget["spec"].get("selector")) is None:
        return False
    exact = selector.get("matchLabels", {})
    others = map(Requirement.model_validate, selector.get("matchExpressions", ()))
    return all(requirement.holds(labels) for requirement in (*require_same(exact, exact), *others))


def budget(owner: Owner, lost: int) -> Object:
    """One replica may be evicted at a time, beside the `lost` ones that are not coming back."""
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": _metadata(owner),
        "spec": {
            "selector": {"matchLabels": owner.selector(SERVER)},
            "maxUnavailable": 1 + lost,
            "unhealthyPodEvictionPolicy": "AlwaysAllow",
        },
    }


def network_policy(owner: Owner, callers: tuple[Object, ...]) -> Object:
    """Admit only `callers`. With none there is no rule, since a rule with no peers admits all."""
    rule = {"from": list(callers), "ports": [{"port": pod.PORT, "protocol": "TCP"}]}
    return {
        "apiVersion": "networking.k8s.io/v1",
        "kind": "NetworkPolicy",
        "metadata": _metadata(owner),
        "spec": {
            "podSelector": {"matchLabels": owner.selector(SERVER)},
            "policyTypes": ["Ingress"],
            "ingress": [rule] if callers else [],
        },
    }
