"""A target is an offer, together with what a pod must tell the scheduler to get it.

A target names no node. It requires the labels that the offer was read from, so the scheduler may
choose any node of that kind, including one that joins later.
"""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from kubefit_core.cluster.names import Labels, Object
from kubefit_core.offer import Offer
from kubefit_core.record import Record

HOSTNAME = "kubernetes.io/hostname"
ARCHITECTURE = "kubernetes.io/arch"
LINUX = {"kubernetes.io/os": "linux"}


class UnusableError(Exception):
    """Says why a node's GPUs are left out, and what would bring them in.

    `{node}` in the message stands for the node's name.
    """


class Requirement(Record):
    """A condition on one label, as Kubernetes writes it in `matchExpressions`."""

    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] | None = None

    def holds(self, labels: Labels) -> bool:
        if self.operator in ("Exists", "DoesNotExist"):
            return (self.key in labels) == (self.operator == "Exists")
        return (labels.get(self.key) in (self.values or ())) == (self.operator == "In")


def require_same(labels: Labels, keys: Iterable[str]) -> tuple[Requirement, ...]:
    """Require that a node agree with `labels` on each key: the same value, or none as well."""
    return tuple(
        Requirement(key=key, operator="In", values=(labels[key],))
        if key in labels
        else Requirement(key=key, operator="DoesNotExist")
        for key in keys
    )


class Target(Record):
    """One kind of node. It is stored with the plan, so its fields' names are JSON."""

    offer: Offer
    requirements: tuple[Requirement, ...] = ()
    """These hold for the labels that the offer was read from."""
    tolerations: tuple[Object, ...] = ()
    pool: int | None = None
    """If it was declared in `gpuPools`, this is its index there."""
    devices: str | None = None
    """Under DRA, this CEL expression selects its cards, and `offer.resource` is their class."""
    hosts: tuple[str, ...] = ()
    """Under DRA, these nodes have such cards now. No label need say so."""

    @property
    def node_requirements(self) -> tuple[Requirement, ...]:
        """These tell the target's nodes from all others, as far as that is known."""
        if self.hosts:
            return (Requirement(key=HOSTNAME, operator="In", values=self.hosts),)
        return self.requirements

    def includes(self, labels: Labels) -> bool:
        """Return whether a node with those labels is of this kind."""
        return all(requirement.holds(labels) for requirement in self.node_requirements)

    def cards(self, units: int) -> str:
        """Name that many units for a person: `L4`, `2×H100`, or `3/8 L4` of a shared card."""
        if not units:
            return "CPU"
        product = self.offer.gpus[0].product
        if self.offer.slices > 1:
            return f"{units}/{self.offer.slices} {product}"
        return f"{units}×{product}" if units > 1 else product


class GpuGroup(NamedTuple):
    """The GPUs of one kind on one node."""

    units: int
    """The node advertises this many. A unit is a card, or a slice of one."""
    read_target: Callable[[], Target]
    """This describes them, or raises UnusableError."""
