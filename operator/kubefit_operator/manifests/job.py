"""Builds the planning Job.

The Job runs in the model's namespace and with its credentials, so that the operator reads no Secret
and no model file. It finds its PlanRequest in a variable, and prints its answer to its log.
"""

from kubefit_core import pod
from kubefit_core.cluster.names import PLANNER, QUESTION, Object, Owner, digest
from kubefit_core.correction import Correction
from kubefit_core.files import ModelFile
from kubefit_core.offer import Offer
from kubefit_core.planning_job import PlanRequest
from kubefit_core.spec import ModelSpec
from kubefit_operator.hardware import nodes
from kubefit_operator.hardware.target import ARCHITECTURE, LINUX, require_same
from kubefit_operator.manifests import source
from kubefit_operator.manifests.template import (
    hide_unrequested_gpus,
    pod_template,
    unique,
    verbatim,
)
from kubefit_operator.settings import OperatorSettings

DEADLINE_SECONDS = 600  # planning takes seconds; the rest is for a new node and an image pull

_GPU_LABELS = (
    "nvidia.com/gpu.present",
    "nvidia.com/gpu.memory",
    "cloud.google.com/gke-accelerator",
)


def planning_job(
    owner: Owner,
    spec: ModelSpec,
    offers: tuple[Offer, ...],
    files: tuple[ModelFile, ...] | None,
    refresh: str,
    settings: OperatorSettings,
    shared_claims: frozenset[str] = frozenset(),
    correction: Correction | None = None,
) -> Object:
    """The Job is named by a hash of its inputs, so the same request finds the same Job again."""
    request = PlanRequest(
        spec=spec.for_planning(), offers=offers, files=files, correction=correction
    )
    # Planning needs no GPU. The Job prefers a node without one, but tolerates the taints of GPU
    # nodes, since a cluster may have no others.
    pool_tolerations = [t for pool in settings.gpu_pools for t in pool.tolerations]
    no_gpu = {"matchExpressions": [absent.to_dict() for absent in require_same({}, _GPU_LABELS)]}
    template = pod_template(
        owner,
        PLANNER,
        spec,
        settings,
        env={pod.PLAN_REQUEST_ENV: verbatim(request.to_json())},
        container={
            "image": settings.image,
            "args": ["plan"],
            "resources": {
                "requests": {"cpu": "100m", "memory": "512Mi"},
                "limits": {"memory": "768Mi"},
            },
        },
        pod_fields={
            "restartPolicy": "Never",
            "terminationGracePeriodSeconds": 1,
            "nodeSelector": LINUX | {ARCHITECTURE: settings.architecture},
            "tolerations": unique(nodes.tolerations(spec, gpu_taints=True) + pool_tolerations),
            "affinity": {
                "nodeAffinity": {
                    "preferredDuringSchedulingIgnoredDuringExecution": [
                        {"weight": 100, "preference": no_gpu}
                    ]
                }
            },
        },
    )
    source.equip_job(template, spec, shared_claims)
    hide_unrequested_gpus(template)
    name = owner.name_with(f"plan-{digest(template, refresh, owner.uid)}")
    metadata, fields = owner.metadata(name, PLANNER), template["spec"]
    # Two models share an answer if this hash is equal: their Jobs would make the same request with
    # the same credentials.
    metadata["annotations"][QUESTION] = digest(
        fields["containers"],
        owner.namespace,
        fields.get("serviceAccountName"),
        refresh and not files and name,  # a refresh must read the source, so it shares with none
    )
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": metadata,
        "spec": {
            "backoffLimit": 0,
            "activeDeadlineSeconds": DEADLINE_SECONDS,
            "ttlSecondsAfterFinished": 3600,  # a running operator deletes it sooner
            "template": template,
        },
    }
