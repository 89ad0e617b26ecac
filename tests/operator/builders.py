"""Plans, stored plans and pods, with only what a test cares about spelled out."""

from datetime import UTC, datetime
from itertools import count

from kubefit_core.cluster.names import MODEL, REVISION, Owner
from kubefit_core.cluster.pod import Pod
from kubefit_core.files import ModelFile
from kubefit_core.plan import GpuMemory, Plan, PlannedMemory
from kubefit_core.spec import ModelSpec
from kubefit_core.units import GIB
from kubefit_operator.cluster.pods import Pods
from kubefit_operator.hardware import dra, nodes
from kubefit_operator.hardware.offers import Inventory, offers_for
from kubefit_operator.records.stored import PlanInputs, Stored
from kubefit_operator.settings import OperatorSettings

OWNER = Owner("team", "qwen", "uid-1")
VERSIONS = count(1)
NOW = datetime(2030, 1, 1, tzinfo=UTC)
PARTS = {"weights_bytes": 4 * GIB, "cache_bytes": GIB, "compute_bytes": 0, "reserve_bytes": 0}


def spec(**fields):
    return ModelSpec(**{"model": "hf://org/repo:Q4_K_M"} | fields)


def inventory(*objects):
    machines = [nodes.essentials(each) for each in objects if each["kind"] == "Node"]
    slices = [each for each in objects if each["kind"] == "ResourceSlice"]
    return Inventory({n["metadata"]["name"]: n for n in machines}, dra.devices_by_node(slices))


def offered(*objects, settings=None, **fields):
    return offers_for(inventory(*objects), spec(**fields), OperatorSettings(**settings or {}))


def plan(offers, units=1):
    gpus = [
        GpuMemory(product=g.product, total_bytes=g.total_bytes, **PARTS) for g in offers[0].gpus
    ]
    sizes = {"context": 8192, "concurrency": 8, "cache_tokens": 16384, "cache_type": "f16"}
    return Plan(
        **sizes,
        task="generate",
        sequences=16,
        micro_batch=512,
        flash_attention=True,
        placement="gpu" if gpus else "cpu",
        layers=33,
        gpu_layers=33 if gpus else 0,
        cpu=1,
        milli_cpu=250,
        host_bytes=1536 << 20,
        disk_bytes=4_000_000_123,
        host=PlannedMemory(**PARTS),
        gpus=gpus[:units],
        units=units if gpus else 0,
        offers=[offer.id for offer in offers],
        files=[ModelFile(url="https://example.com/model.gguf", size=4_000_000_123)],
    )


def stored(*objects, units=(1,), settings=None, **fields):
    """A plan for each of `units`, which every offer holds, the smallest card first."""
    found, settings = (
        offered(*objects, settings=settings, **fields),
        OperatorSettings(**settings or {}),
    )
    ranked = sorted(found.offers, key=lambda offer: [gpu.total_bytes for gpu in offer.gpus[:1]])
    plans = tuple(plan(ranked, count) for count in units)
    inputs = PlanInputs.of(spec(**fields), "", settings)
    return Stored.new(inputs, spec(**fields), plans, found, settings)


def pod(name, revision="new", *, node=None, ready=False, gpus=1, container=None, **status):
    """With no node it is unschedulable."""
    message = "0/2 nodes are available: 2 Insufficient nvidia.com/gpu. preemption: no victims."
    conditions = [
        {"type": "Ready", "status": str(ready)},
        {"type": "PodScheduled", "status": str(bool(node)), "message": message}
        | ({} if node else {"reason": "Unschedulable"}),
    ]
    return {
        "metadata": {
            "name": name,
            "uid": name,
            "creationTimestamp": "2029-01-01T00:00:00Z",
            "labels": {"pod-template-hash": revision},
            "annotations": {REVISION: revision},
        },
        "spec": {"containers": [{"resources": {"requests": {"nvidia.com/gpu": str(gpus)}}}]}
        | ({"nodeName": node} if node else {}),
        "status": {
            "conditions": conditions,
            "containerStatuses": [{"name": "server"} | (container or {})],
        }
        | status,
    }


def pods(*each):
    return Pods.sort(map(Pod.of, each), {"metadata": {"annotations": {REVISION: "new"}}}, NOW)


def item(key, annotations=()):
    """A model, or a child of the model of that name, with nothing but metadata."""
    metadata = {
        "namespace": key[0],
        "name": key[1],
        "resourceVersion": str(next(VERSIONS)),
        "creationTimestamp": datetime.now(UTC).isoformat(),
        "annotations": {MODEL: key[1]} | dict(annotations),
    }
    return {"metadata": metadata}
