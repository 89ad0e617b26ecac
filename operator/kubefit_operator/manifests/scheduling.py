"""Says how a server pod asks the scheduler for the hardware in its plan.

A plan may fit several targets. The pod requires any one of them and prefers them in the plan's
order, so the scheduler takes the best that has room.
"""

from kubefit_core.cluster.names import SERVER, Object, Owner, digest
from kubefit_operator.hardware import nodes
from kubefit_operator.hardware.target import HOSTNAME, Requirement
from kubefit_operator.manifests.template import quantity, unique
from kubefit_operator.records.stored import Stored

_CLAIM = "gpus"

# The scheduler scales the best weight among the feasible nodes to 200 points. A third of it for
# the runner-up leaves a lead of 133, which its liking for large, empty nodes does not make up.
_WEIGHTS = (100, 33, 11, 4, 1)


def _term(requirements: tuple[Requirement, ...]) -> Object:
    return {"matchExpressions": [requirement.to_dict() for requirement in requirements]}


def _affinity(stored: Stored) -> Object:
    """Kubernetes takes a node that matches any one term, and all that is in that term."""
    targets, affinity = stored.targets, Object()
    terms = []
    if all(target.requirements for target in targets):  # or else one of them allows any node
        terms = unique([_term(target.requirements) for target in targets])
    if avoided := stored.recovery and stored.recovery.avoided:
        others = [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in avoided]
        terms = [term | {"matchFields": others} for term in terms or [{}]]
    if terms:
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": terms}
    ranked = unique(
        [_term(target.node_requirements) for target in targets if target.node_requirements]
    )
    if len(ranked) > 1:
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] = [
            {"weight": weight, "preference": term}
            for weight, term in zip(_WEIGHTS, ranked, strict=False)
        ]
    return {"nodeAffinity": affinity} if affinity else {}


def claim_template(owner: Owner, stored: Stored) -> Object | None:
    """Return the ResourceClaimTemplate for the plan's cards, or None if they are not under DRA.

    It is named by its content, because Kubernetes does not let one be edited.
    """
    targets = stored.targets
    selectors = sorted({f"({target.devices})" for target in targets if target.devices})
    if not selectors:
        return None
    request = {
        "deviceClassName": targets[0].offer.resource,
        "count": stored.plan.units,
        "selectors": [{"cel": {"expression": " || ".join(selectors)}}],
    }
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaimTemplate",
        "metadata": owner.metadata(owner.name_with(digest(owner.id, request)), SERVER),
        "spec": {"spec": {"devices": {"requests": [{"name": _CLAIM, "exactly": request}]}}},
    }


def resources(stored: Stored) -> Object:
    """There is no CPU limit: throttling one thread would stall all the others at their barrier."""
    plan, target = stored.plan, stored.targets[0]
    limits = {"memory": quantity(plan.host_bytes)}
    if plan.units and not target.devices:
        limits[target.offer.resource] = str(plan.units)
    cpu = f"{plan.milli_cpu}m" if plan.milli_cpu % 1000 else str(plan.milli_cpu // 1000)
    requests = limits | {"cpu": cpu, "ephemeral-storage": quantity(plan.disk_bytes)}
    claims = {"claims": [{"name": _CLAIM}]} if target.devices else {}
    return {"requests": requests, "limits": limits} | claims


def pod_fields(owner: Owner, stored: Stored) -> Object:
    """Return the fields of a server pod's spec that decide where it runs."""
    on_gpus = bool(stored.plan.gpus)
    of_pools = [toleration for target in stored.targets for toleration in target.tolerations]
    fields: Object = {
        "affinity": _affinity(stored),
        # Replicas spread over the nodes, not counting the pods of older templates. A single replica
        # has this too, so that scaling does not change the template.
        "topologySpreadConstraints": [
            {
                "topologyKey": HOSTNAME,
                "maxSkew": 1,
                "whenUnsatisfiable": "ScheduleAnyway",
                "labelSelector": {"matchLabels": owner.selector(SERVER)},
                "matchLabelKeys": ["pod-template-hash"],
            }
        ],
        "nodeSelector": nodes.node_selector(stored.spec),
        "tolerations": unique(nodes.tolerations(stored.spec, gpu_taints=on_gpus) + of_pools),
    }
    # DRA hands devices to the default runtime through CDI, and needs no RuntimeClass.
    if claim := claim_template(owner, stored):
        fields["resourceClaims"] = [
            {"name": _CLAIM, "resourceClaimTemplateName": claim["metadata"]["name"]}
        ]
    elif on_gpus:
        fields["runtimeClassName"] = stored.runtime_class
    return fields
