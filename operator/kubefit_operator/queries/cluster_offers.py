"""Reads what a cluster's nodes offer a model, as its operator would, for `kubefit plan -f`."""

import asyncio

import aiohttp
from kubernetes.aio.config.config_exception import ConfigException

from kubefit_core.cluster import api
from kubefit_core.errors import KubefitError
from kubefit_core.offer import Offer
from kubefit_core.spec import ModelSpec
from kubefit_operator.hardware.offers import Inventory, offers_for
from kubefit_operator.settings import SETTINGS_ENV, OperatorSettings

_RELEASE_LABELS = "app.kubernetes.io/name=kubefit,app.kubernetes.io/component=operator"


async def _installed_settings(cluster: api.Api) -> tuple[OperatorSettings, list[str]]:
    """Return the release's Helm values, or else the defaults and a note that says why."""
    try:
        found = await cluster.list(api.CONFIG_MAPS, labels=_RELEASE_LABELS)
    except api.KubernetesError as error:
        return OperatorSettings(), [f"Left out gpuPools, which could not be read: {error}."]
    if len(found) > 1:
        return OperatorSettings(), [
            f"Left out gpuPools: {len(found)} kubefit releases are installed."
        ]
    stored = found[0].get("data", {}).get(SETTINGS_ENV, "{}") if found else "{}"
    return OperatorSettings.model_validate_json(stored), []


async def _current_offers(spec: ModelSpec) -> tuple[tuple[Offer, ...], list[str]]:
    async with api.connect() as cluster:
        inventory = Inventory.of(
            await cluster.list(api.NODES),
            await cluster.list(api.RESOURCE_SLICES),
            await cluster.list(api.RUNTIME_CLASSES),
        )
        settings, notes = await _installed_settings(cluster)
    found = offers_for(inventory, spec, settings)
    return found.offers + found.cpus, found.notes + notes


def current_offers(spec: ModelSpec) -> tuple[tuple[Offer, ...], list[str]]:
    """Return what the kubeconfig's cluster offers this model, and notes on the nodes left out."""
    try:
        return asyncio.run(_current_offers(spec))
    except (ConfigException, api.KubernetesError, aiohttp.ClientError, OSError) as error:
        raise KubefitError(
            f"Could not read the cluster's nodes ({str(error) or 'no answer'}). Check that "
            "`kubectl get nodes` works, or describe the cards with --gpu."
        ) from error
