"""How a server pod asks the scheduler for the hardware in its plan."""

from kubefit_core.cluster.names import Object, Owner, digest
from kubefit_operator.hardware import nodes
from kubefit_operator.hardware.target import HOSTNAME, Requirement
from kubefit_operator.manifests.template import quantity, unique
from kubefit_operator.records.stored import Stored

SERVER = "server"
_CLAIM = "gpus"

# The scheduler scales the best weight among the feasible nodes to 200 points. A third of it for
# the runner-up leaves a lead of 133, which its liking for large, empty nodes does not make up.
_WEIGHTS = (100, 33, 11, 4, 1)


def _term(requirements: tuple[Requirement, ...]) -> Object:
    return {"matchExpressions": [requirement.to_dict() for requirement in requirements]}


def _affinity(stored: Stored) -> Object:
    sites, affinity = stored.plan_sites, Object()
    terms = []
    if all(site.requirements for site in sites):
        terms = unique([_term(site.requirements) for site in sites])
    if avoided := stored.recovery and stored.recovery.avoided:
        others = [{"key": "metadata.name", "operator": "NotIn", "values": [n]} for n in avoided]
        terms = [term | {"matchFields": others} for term in terms or [{}]]
    if terms:
        affinity["requiredDuringSchedulingIgnoredDuringExecution"] = {"nodeSelectorTerms": terms}
    ranked = unique([_term(site.node_requirements) for site in sites if site.node_requirements])
    if len(ranked) > 1:
        affinity["preferredDuringSchedulingIgnoredDuringExecution"] = [
            {"weight": weight, "preference": term}
            for weight, term in zip(_WEIGHTS, ranked, strict=False)
        ]
    return {"nodeAffinity": affinity} if affinity else {}


def claim_template(owner: Owner, stored: Stored) -> Object | None:
    """Under DRA. A template cannot be edited, so it is named by its content."""
    sites = stored.plan_sites
    selectors = sorted({f"({site.devices})" for site in sites if site.devices})
    if not selectors:
        return None
    request = {
        "deviceClassName": sites[0].offer.resource,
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
    """No CPU limit: throttling one thread would stall all the others at their barrier."""
    plan, site = stored.plan, stored.plan_sites[0]
    limits = {"memory": quantity(plan.host_bytes)}
    if plan.units and not site.devices:
        limits[site.offer.resource] = str(plan.units)
    cpu = f"{plan.milli_cpu}m" if plan.milli_cpu % 1000 else str(plan.milli_cpu // 1000)
    requests = limits | {"cpu": cpu, "ephemeral-storage": quantity(plan.disk_bytes)}
    claims = {"claims": [{"name": _CLAIM}]} if site.devices else {}
    return {"requests": requests, "limits": limits} | claims


def pod_fields(owner: Owner, stored: Stored) -> Object:
    on_gpus = bool(stored.plan.gpus)
    of_pools = [toleration for site in stored.plan_sites for toleration in site.tolerations]
    fields: Object = {
        "affinity": _affinity(stored),
        # For one replica too, so that scaling restarts nothing. Old pods do not count.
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
        template = claim["metadata"]["name"]
        fields["resourceClaims"] = [{"name": _CLAIM, "resourceClaimTemplateName": template}]
    elif on_gpus:
        fields["runtimeClassName"] = stored.runtime_class
    return fields
