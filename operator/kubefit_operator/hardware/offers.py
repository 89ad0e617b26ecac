"""Everything that a cluster offers one model, and what was left out."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from functools import partial

from kubefit_core.cluster.names import Object, digest
from kubefit_core.offer import Offer
from kubefit_core.spec import ModelSpec
from kubefit_operator.hardware import device_plugin, dra, nodes, pools
from kubefit_operator.hardware.target import ARCHITECTURE, LINUX, Labels, Target, UnusableError, pin
from kubefit_operator.settings import OperatorSettings


@dataclass(frozen=True)
class Inventory:
    nodes: dict[str, Object]
    """By name, as `nodes.essentials` leaves them."""
    devices: dict[str, list[Object]] = field(default_factory=dict)
    """Each node's DRA devices."""
    runtime_classes: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, machines: Iterable[Object], slices: Iterable[Object], classes: Iterable[Object]
    ) -> "Inventory":
        return cls(
            {node["metadata"]["name"]: nodes.essentials(node) for node in machines},
            dra.devices_by_node(slices),
            frozenset(runtime["metadata"]["name"] for runtime in classes),
        )

    def labels(self, node: str) -> Labels:
        return dict(self.nodes[node]["metadata"]["labels"]) if node in self.nodes else {}


@dataclass(frozen=True)
class ClusterOffers:
    targets: tuple[Target, ...]
    notes: list[str]
    cpus: tuple[Offer, ...] = ()
    """For a model on GPUs: where `placement: cpu` would go, so that it can be suggested."""

    @property
    def offers(self) -> tuple[Offer, ...]:
        return tuple(site.offer for site in self.targets)

    @property
    def digest(self) -> str:
        return digest([offer.id for offer in self.offers])


Reading = tuple[str, Callable[[], Target] | str]
"""A node or a pool, and either how to read a site from it or why not to."""


def _cpu_site(node: Object) -> Target:
    requirements = pin(node["metadata"]["labels"], [*LINUX, ARCHITECTURE])
    return Target(offer=nodes.host_offer(node), requirements=requirements)


def _cpu_readings(
    inventory: Inventory, spec: ModelSpec, settings: OperatorSettings
) -> Iterator[Reading]:
    for name, node in sorted(inventory.nodes.items()):
        labels = inventory.labels(name)
        if labels.get(ARCHITECTURE, settings.architecture) != settings.architecture:
            yield name, f"the image is for {settings.architecture}"
        elif nodes.selects(LINUX, labels):
            yield name, nodes.obstacle(node, spec) or partial(_cpu_site, node)


def _supported(site: Target, settings: OperatorSettings) -> Target:
    least = settings.min_compute_capability
    if any(float(gpu.compute_capability or least) < least for gpu in site.offer.gpus):
        raise UnusableError(f"the CUDA image needs a compute capability of {least} or more")
    return site


def _gpu_readings(
    inventory: Inventory, spec: ModelSpec, settings: OperatorSettings
) -> Iterator[Reading]:
    multiple = settings.multiple_slices
    rest = dict(sorted(inventory.nodes.items()))
    for place, pool in enumerate(settings.gpu_pools):
        members = [n for n in rest if nodes.selects(pool.node_selector, inventory.labels(n))]
        labels = [rest.pop(name)["metadata"]["labels"] for name in members]
        if pools.selected(pool, nodes.node_selector(spec), labels):
            yield f"gpuPools[{place}]", partial(pools.site, pool, place, multiple_slices=multiple)
        else:
            yield f"gpuPools[{place}]", "not selected by pod.nodeSelector"

    for name, node in rest.items():
        ways = [
            partial(device_plugin.site, node, resource, multiple_slices=multiple)
            for resource in device_plugin.resources(node)
        ] or [partial(dra.site, node, *kind) for kind in dra.kinds(inventory.devices.get(name, []))]
        obstacle = nodes.obstacle(node, spec)
        if not ways and device_plugin.expected(node):
            yield name, obstacle or "no healthy GPU is advertised; check NVIDIA's device plugin"
        for way in ways:
            yield name, obstacle or way


def _size(site: Target) -> tuple[float, ...]:
    offer = site.offer
    limits = (len(offer.gpus), offer.host_bytes, offer.disk_bytes, offer.cores)
    return tuple(math.inf if limit is None else limit for limit in limits)


def _kind(site: Target) -> str:
    """Equal for sites that a pod asks for in the same words."""
    sizeless = {"host_bytes": None, "disk_bytes": None, "cores": None, "gpus": site.offer.gpus[:1]}
    offer = site.offer.model_copy(update=sizeless)
    return site.model_copy(update={"offer": offer, "hosts": ()}).to_json()


def _distinct(sites: list[Target]) -> Iterator[Target]:
    """Of each kind, the machines that no other exceeds; the scheduler tells the sizes apart."""
    kinds = defaultdict(list)
    for site in sites:
        kinds[_kind(site)].append(site)
    for kind, alike in sorted(kinds.items()):
        by_size = {_size(site): site for site in alike}
        hosts = tuple(sorted({host for site in alike for host in site.hosts}))
        for size, site in sorted(by_size.items()):
            if not any(o != size and tuple(map(max, o, size)) == o for o in by_size):
                product = site.offer.gpus[0].product if site.offer.gpus else "cpu"
                offer = site.offer.model_copy(update={"id": f"{product}-{digest(kind, size)}"})
                yield site.model_copy(update={"offer": offer, "hosts": hosts})


def _note(reason: str, names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return f"Left out {', '.join(names[:3])}{more}: {reason.replace('{node}', names[0])}."


def offers_for(inventory: Inventory, spec: ModelSpec, settings: OperatorSettings) -> ClusterOffers:
    on_cpu = spec.placement == "cpu"
    readings = (_cpu_readings if on_cpu else _gpu_readings)(inventory, spec, settings)
    sites = []
    left_out: dict[str, dict[str, None]] = defaultdict(dict)
    for name, reading in readings:
        if isinstance(reading, str):
            left_out[reading][name] = None
            continue
        try:
            sites.append(_supported(reading(), settings))
        except UnusableError as error:
            left_out[str(error)][name] = None
    pools_first = sorted(_distinct(sites), key=lambda s: math.inf if s.pool is None else s.pool)
    notes = [_note(why, list(names)) for why, names in left_out.items()]
    if not (sites or notes or on_cpu):
        notes = ["No node has an NVIDIA GPU. Declare one in gpuPools, or set placement: cpu."]
    if on_cpu:
        return ClusterOffers(tuple(pools_first), notes)
    cpus = offers_for(inventory, spec.model_copy(update={"placement": "cpu"}), settings).offers
    return ClusterOffers(tuple(pools_first), notes, cpus)
