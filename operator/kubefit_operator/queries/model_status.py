"""What `kubefit status` shows: each model's status, and the memory that its pods report."""

import asyncio
import json
import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import aiohttp
from kubernetes.aio.config.config_exception import ConfigException
from prometheus_client.parser import text_string_to_metric_families

from kubefit_core.cluster import api
from kubefit_core.cluster.names import Object
from kubefit_core.cluster.status import plan_of
from kubefit_core.errors import KubefitError
from kubefit_core.pod import PORT
from kubefit_operator.status.build import desired_replicas

_SCRAPE_SECONDS = 5
_MODELS_AT_ONCE = 16
_UNREADABLE = (api.KubernetesError, aiohttp.ClientError, OSError)


class Use(NamedTuple):
    gpu: float | None = None
    host: float | None = None


@dataclass(frozen=True)
class Overview:
    namespace: str
    name: str
    ready: int
    desired: int
    cards: str | None
    planned_gpu: int | None
    planned_host: int | None
    used: Use
    """By the fullest replica, since a plan is for one."""
    reason: str
    notes: list[str]


def use_in(metrics: str) -> Use:
    """NVML counts a shared card's neighbours too, so there the engine's own buffers stand in."""
    sums: dict[str, float] = defaultdict(float)
    for family in text_string_to_metric_families(metrics):
        for sample in family.samples:
            if sample.labels.get("device") != "host":
                sums[sample.name.removeprefix("kubefit_")] += sample.value
    on_cards = None if sums.get("gpu_shared") else sums.get("gpu_memory_used_bytes")
    return Use(on_cards or sums.get("memory_used_bytes"), sums.get("host_memory_used_bytes"))


def overview(model: Object, uses: list[Use], notes: list[str]) -> Overview:
    found, plan = model.get("status", {}), plan_of(model)
    conditions = {each["type"]: each for each in found.get("conditions", ())}
    unwell = [
        conditions[kind]
        for kind, bad in (("Ready", "False"), ("Degraded", "True"))
        if conditions.get(kind, {}).get("status") == bad
    ]
    unseen = {"reason": "Unknown", "message": "It has no status yet. Is the operator running?"}
    trouble = unwell if conditions else [unseen]
    caveats = [found["autoscaleNote"]] if "autoscaleNote" in found else []
    gpu, host = ([use[field] for use in uses] for field in range(2))
    return Overview(
        namespace=model["metadata"]["namespace"],
        name=model["metadata"]["name"],
        ready=found.get("readyReplicas", 0),
        desired=desired_replicas(model),
        cards=found.get("gpu"),
        planned_gpu=sum(card.planned_bytes for card in plan.gpus) if plan else None,
        planned_host=plan.host_bytes if plan else None,
        used=Use(*(max(filter(None, sizes), default=None) for sizes in (gpu, host))),
        reason=(trouble[0] if trouble else conditions["Ready"])["reason"],
        notes=[each["message"] for each in trouble] + caveats + notes,
    )


async def _scrape(cluster: api.Api, pod: Object) -> Use:
    """Through the API server, because pod addresses are seldom reachable from outside."""
    namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
    path = api.PODS.path(namespace, f"{name}:{PORT}", "proxy", "metrics")
    async with asyncio.timeout(_SCRAPE_SECONDS):
        return use_in(await cluster.request("GET", path))


async def _read(cluster: api.Api, model: Object, turns: asyncio.Semaphore) -> Overview:
    uses: list[Use] = []
    notes = []
    if labels := model.get("status", {}).get("selector"):
        try:
            async with turns:
                for pod in await cluster.list(api.PODS, model["metadata"]["namespace"], labels):
                    if any(c.get("started") for c in pod["status"].get("containerStatuses", ())):
                        uses.append(await _scrape(cluster, pod))
        except (*_UNREADABLE, ValueError) as error:
            notes.append(f"Could not read a pod's memory ({str(error).strip() or 'no answer'}).")
    return overview(model, uses, notes)


async def _current_models(namespace: str | None) -> list[Overview]:
    async with api.connect() as cluster:
        # Not `list`, which takes a missing CRD for a cluster with no models.
        models = json.loads(await cluster.request("GET", api.MODELS.path(namespace)))["items"]
        turns = asyncio.Semaphore(_MODELS_AT_ONCE)
        return await asyncio.gather(*(_read(cluster, model, turns) for model in models))


def current_models(namespace: str | None) -> list[Overview]:
    """Of the kubeconfig's cluster; of every namespace if none is named."""
    if namespace is not None and not re.fullmatch("[-a-z0-9]+", namespace):
        raise KubefitError(f"{namespace!r} is not a namespace: use a-z, 0-9 and dashes.")
    try:
        return asyncio.run(_current_models(namespace))
    except (ConfigException, *_UNREADABLE) as error:
        raise KubefitError(
            f"Could not list ModelDeployments ({str(error).strip() or 'no answer'}). Check that "
            "`kubectl get modeldeployments --all-namespaces` works, or name a namespace with -n."
        ) from error
