"""An offer, together with what a pod must say to the scheduler to get it."""

from collections.abc import Iterable
from typing import Literal

from kubefit_core.cluster.names import Object
from kubefit_core.offer import Offer
from kubefit_core.record import Record

Labels = dict[str, str]

HOSTNAME = "kubernetes.io/hostname"
ARCHITECTURE = "kubernetes.io/arch"
LINUX = {"kubernetes.io/os": "linux"}


class UnusableError(Exception):
    """Why a node's GPUs are left out, and what would bring them in. `{node}` is its name."""


class Requirement(Record):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] | None = None

    def holds(self, labels: Labels) -> bool:
        if self.operator in ("Exists", "DoesNotExist"):
            return (self.key in labels) == (self.operator == "Exists")
        return (labels.get(self.key) in (self.values or ())) == (self.operator == "In")


def pin(labels: Labels, keys: Iterable[str]) -> tuple[Requirement, ...]:
    """Requirements met by the nodes that agree with `labels` on `keys`, absent ones included."""
    return tuple(
        Requirement(key=key, operator="In", values=(labels[key],))
        if key in labels
        else Requirement(key=key, operator="DoesNotExist")
        for key in keys
    )


class Target(Record):
    offer: Offer
    requirements: tuple[Requirement, ...] = ()
    """The labels that the offer was read from, so a node that joins later is as good."""
    tolerations: tuple[Object, ...] = ()
    pool: int | None = None
    """Its place in `gpuPools`."""
    devices: str | None = None
    """Under DRA, a CEL expression that selects its cards. `offer.resource` is their class."""
    hosts: tuple[str, ...] = ()
    """Under DRA, the nodes that have such cards now, since no label need say so."""

    @property
    def nodes(self) -> tuple[Requirement, ...]:
        """What tells this site's nodes from others, as far as it is known."""
        if self.hosts:
            return (Requirement(key=HOSTNAME, operator="In", values=self.hosts),)
        return self.requirements

    def cards(self, units: int) -> str:
        """Such as `L4`, `2×H100`, or `3/8 L4` for slices of a shared card."""
        offer = self.offer
        if not units:
            return "CPU"
        if offer.slices > 1:
            return f"{units}/{offer.slices} {offer.gpus[0].product}"
        return (f"{units}×" if units > 1 else "") + offer.gpus[0].product

    def includes(self, labels: Labels) -> bool:
        return all(requirement.holds(labels) for requirement in self.nodes)
