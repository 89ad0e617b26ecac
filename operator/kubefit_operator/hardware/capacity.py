"""Adds up the GPU memory that the nodes have, whether or not it is taken, for the metrics."""

from collections import Counter
from contextlib import suppress

from kubefit_operator.hardware import advertised
from kubefit_operator.hardware.offers import Inventory
from kubefit_operator.hardware.target import UnusableError
from kubefit_operator.settings import OperatorSettings


def bytes_by_product(inventory: Inventory, settings: OperatorSettings) -> Counter[str]:
    """A shared card counts once. Cards of unknown size, and pools with no node, do not count."""
    total: Counter[str] = Counter()
    for name, node in inventory.nodes.items():
        for group in advertised.gpu_groups(node, inventory.devices.get(name, []), settings):
            with suppress(UnusableError):
                offer = group.read_target().offer
                card = offer.gpus[0]
                total[card.product] += card.total_bytes * group.units // offer.slices
    return total
