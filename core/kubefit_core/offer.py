"""An offer is what one kind of node can give one pod. The planner knows hardware only as offers."""

from typing import Literal

from kubefit_core.record import Record

Sharing = Literal["whole", "timeSlicing", "mps"]


class Gpu(Record):
    """This is one card, or one MIG slice."""

    product: str
    total_bytes: int
    """This is the size on the node's label, which is more than CUDA leaves free."""
    compute_capability: str | None = None
    """It is written as `8.9`."""
    unified: bool = False
    """Its memory is the host's, so GPU bytes count against the pod."""
    free_bytes: int | None = None
    """It is known only for this machine's own cards."""


class Offer(Record):
    id: str
    """Plans name their offers by it. It changes only when the hardware does."""
    gpus: tuple[Gpu, ...] = ()
    """One pod could take these cards together. An offer of CPU alone has none."""
    resource: str = "nvidia.com/gpu"
    """A pod asks for this. Offers share a plan only if this, `sharing` and `slices` are equal."""
    sharing: Sharing = "whole"
    slices: int = 1
    """Each card is advertised as this many units of `resource`."""
    max_slices: int = 1
    """One pod can take this many units and still be sure that they are of one card."""
    host_bytes: int | None = None
    disk_bytes: int | None = None
    cores: float | None = None
    """These three are the most that a pod could request there, or None if that is unknown."""
