"""How much GPU memory the nodes have, whether or not it is taken."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from kubefit_operator.hardware import device_plugin, dra, nodes, pools
from kubefit_operator.hardware.offers import Inventory
from kubefit_operator.hardware.target import Target, UnusableError
from kubefit_operator.settings import OperatorSettings


def _units(
    name: str, inventory: Inventory, settings: OperatorSettings
) -> Iterator[tuple[Target, float]]:
    """Each kind of GPU on a node, read as the market reads it, and how many units there are."""
    node = inventory.nodes[name]
    for place, pool in enumerate(settings.gpu_pools):
        if nodes.selects(pool.node_selector, inventory.labels(name)):
            with suppress(UnusableError):
                site = pools.site(pool, place, multiple_slices=False)
                yield site, nodes.allocatable(node, pool.resource) or 0
            return
    resources = device_plugin.resources(node)
    for resource in resources:
        with suppress(UnusableError):
            site = device_plugin.site(node, resource, multiple_slices=False)
            yield site, nodes.allocatable(node, resource) or 0
    for kind, count in [] if resources else dra.kinds(inventory.devices.get(name, [])):
        with suppress(UnusableError):
            yield dra.site(node, kind, count), count


def bytes_by_product(inventory: Inventory, settings: OperatorSettings) -> Counter[str]:
    """A shared card counts once. Cards of unknown size, and pools with no node, do not count."""
    total: Counter[str] = Counter()
    for name in inventory.nodes:
        for site, units in _units(name, inventory, settings):
            gpu = site.offer.gpus[0]
            total[gpu.product] += int(gpu.total_bytes * units) // site.offer.slices
    return total
