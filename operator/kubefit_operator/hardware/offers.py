"""Finds everything that a cluster offers one model, and says why any node was left out.

Offers describe what the nodes have and not what is free, since that is the scheduler's to know.
Nodes of one kind become one offer, whose id is a hash of its content. So the offers, and with them
the plans, stay the same while such nodes come and go.
"""

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial

from kubefit_core.cluster.names import Labels, Object, digest
from kubefit_core.offer import Offer
from kubefit_core.spec import ModelSpec
from kubefit_operator.hardware import advertised, device_plugin, dra, nodes, pools
from kubefit_operator.hardware.target import (
    ARCHITECTURE,
    LINUX,
    Target,
    UnusableError,
    require_same,
)
from kubefit_operator.settings import OperatorSettings

# Each pair is the name of a node or a pool, and either its target or why it was left out.
_Candidates = Iterator[tuple[str, Target | str]]


@dataclass(frozen=True)
class Inventory:
    """The cluster's hardware, as the API server lists it."""

    nodes: dict[str, Object]
    """The nodes are kept by name, as `nodes.essentials` trims them."""
    devices: dict[str, list[Object]] = field(default_factory=dict)
    """These are each node's DRA devices."""
    runtime_classes: frozenset[str] = frozenset()

    @classmethod
    def of(
        cls, machines: Iterable[Object], slices: Iterable[Object], classes: Iterable[Object]
    ) -> "Inventory":
        """Make it from the cluster's Nodes, ResourceSlices and RuntimeClasses."""
        return cls(
            {node["metadata"]["name"]: nodes.essentials(node) for node in machines},
            dra.devices_by_node(slices),
            frozenset(runtime["metadata"]["name"] for runtime in classes),
        )

    def labels(self, node: str) -> Labels:
        return dict(self.nodes[node]["metadata"]["labels"]) if node in self.nodes else {}

    def gpu_bytes_by_product(self, settings: OperatorSettings) -> Counter[str]:
        """Add up the nodes' GPU memory, whether or not it is taken, for the metrics.

        A shared card counts once. Cards of unknown size, and pools with no node, do not count.
        """
        total: Counter[str] = Counter()
        for name, node in self.nodes.items():
            for group in advertised.gpu_groups(node, self.devices.get(name, []), settings):
                with suppress(UnusableError):
                    offer = group.read_target().offer
                    card = offer.gpus[0]
                    total[card.product] += card.total_bytes * group.units // offer.slices
        return total


@dataclass(frozen=True)
class ClusterOffers:
    """What the cluster offers one model."""

    targets: tuple[Target, ...]
    """Pools come first, in the order in which they were declared."""
    notes: list[str]
    """These sentences say which nodes were left out, and why."""
    cpus: tuple[Offer, ...] = ()
    """A model on GPUs would get these with `placement: cpu`, which a refusal may suggest."""

    @property
    def offers(self) -> tuple[Offer, ...]:
        return tuple(target.offer for target in self.targets)

    @property
    def digest(self) -> str:
        return digest([offer.id for offer in self.offers])


def offers_for(inventory: Inventory, spec: ModelSpec, settings: OperatorSettings) -> ClusterOffers:
    """Return the offers of every node and pool that the model's pods may use."""
    on_cpus = _collect(_cpu_candidates(inventory, spec, settings))
    if spec.placement == "cpu":
        return on_cpus
    on_gpus = _collect(_gpu_candidates(inventory, spec, settings))
    if not on_gpus.targets and not on_gpus.notes:
        on_gpus.notes.append(
            "No node has an NVIDIA GPU. Declare one in gpuPools, or set placement: cpu."
        )
    return replace(on_gpus, cpus=on_cpus.offers)


def _cpu_candidates(
    inventory: Inventory, spec: ModelSpec, settings: OperatorSettings
) -> _Candidates:
    spec = spec.changed(placement="cpu")  # so that no GPU node's taint is tolerated
    for name, node in sorted(inventory.nodes.items()):
        labels = inventory.labels(name)
        if labels.get(ARCHITECTURE, settings.architecture) != settings.architecture:
            yield name, f"the image is for {settings.architecture}"
        elif nodes.selects(LINUX, labels):
            requirements = require_same(labels, [*LINUX, ARCHITECTURE])
            target = Target(offer=nodes.host_offer(node), requirements=requirements)
            yield name, nodes.obstacle(node, spec) or target


def _gpu_candidates(
    inventory: Inventory, spec: ModelSpec, settings: OperatorSettings
) -> _Candidates:
    """A pool stands for all of its nodes, so that its offer is the same with none of them."""
    nodes_by_pool = defaultdict(list)
    for name in sorted(inventory.nodes):
        nodes_by_pool[pools.index_of(inventory.labels(name), settings)].append(name)

    for index, pool in enumerate(settings.gpu_pools):
        members = [inventory.labels(name) for name in nodes_by_pool[index]]
        if pools.is_allowed(pool, nodes.node_selector(spec), members):
            yield f"gpuPools[{index}]", _usable(partial(pools.target, index, settings), settings)
        else:
            yield f"gpuPools[{index}]", "not selected by pod.nodeSelector"

    for name in nodes_by_pool[None]:
        node = inventory.nodes[name]
        groups = advertised.gpu_groups(node, inventory.devices.get(name, []), settings)
        obstacle = nodes.obstacle(node, spec)
        if not groups and device_plugin.should_advertise_gpus(node):
            yield name, obstacle or "no healthy GPU is advertised; check NVIDIA's device plugin"
        for group in groups:
            yield name, obstacle or _usable(group.read_target, settings)


def _usable(read_target: Callable[[], Target], settings: OperatorSettings) -> Target | str:
    """Return the target, or else why its cards cannot be used."""
    try:
        target = read_target()
    except UnusableError as error:
        return str(error)
    least = settings.min_compute_capability
    if any(float(gpu.compute_capability or least) < least for gpu in target.offer.gpus):
        return f"the CUDA image needs a compute capability of {least} or more"
    return target


def _collect(candidates: _Candidates) -> ClusterOffers:
    """Merge the targets of each kind, and the nodes that were left out for each reason."""
    by_kind: dict[str, list[Target]] = defaultdict(list)
    left_out: dict[str, list[str]] = defaultdict(list)
    for name, found in candidates:
        if isinstance(found, Target):
            by_kind[_kind(found)].append(found)
        elif name not in left_out[found][-1:]:  # a node comes once for each kind of GPU on it
            left_out[found].append(name)
    targets = [target for kind in sorted(by_kind) for target in _largest(kind, by_kind[kind])]
    targets.sort(key=lambda target: math.inf if target.pool is None else target.pool)
    return ClusterOffers(tuple(targets), [_note(why, names) for why, names in left_out.items()])


def _kind(target: Target) -> str:
    """Return a key that is equal for targets that a pod asks for in the same words."""
    offer = target.offer.changed(
        gpus=target.offer.gpus[:1], host_bytes=None, disk_bytes=None, cores=None
    )
    return target.changed(offer=offer, hosts=()).to_json()


def _size(offer: Offer) -> tuple[float, ...]:
    limits = (len(offer.gpus), offer.host_bytes, offer.disk_bytes, offer.cores)
    return tuple(math.inf if limit is None else limit for limit in limits)


def _largest(kind: str, alike: list[Target]) -> Iterator[Target]:
    """Yield each size of one kind that no other size exceeds in every way, with its offer's id.

    The smaller ones need no offer, since the scheduler finds them if the pod's requests fit there.
    """
    by_size = {_size(target.offer): target for target in alike}
    hosts = tuple(sorted({host for target in alike for host in target.hosts}))
    for size, target in sorted(by_size.items()):
        if any(all(map(operator.ge, other, size)) for other in by_size.keys() - {size}):
            continue
        product = target.offer.gpus[0].product if target.offer.gpus else "cpu"
        offer = target.offer.changed(id=f"{product}-{digest(kind, size)}")
        yield target.changed(offer=offer, hosts=hosts)


def _note(reason: str, names: list[str]) -> str:
    more = f" and {len(names) - 3} more" if len(names) > 3 else ""
    return f"Left out {', '.join(names[:3])}{more}: {reason.replace('{node}', names[0])}."
