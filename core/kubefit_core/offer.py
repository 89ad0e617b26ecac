"""What a kind of machine can give one pod. The planner knows hardware only as offers."""

from typing import Literal

from kubefit_core.record import Record

Sharing = Literal["whole", "timeSlicing", "mps"]


class Gpu(Record):
    """One card, or one MIG slice."""

    product: str
    total_bytes: int
    """As labelled, which is more than CUDA leaves free."""
    compute_capability: str | None = None
    """Such as `8.9`."""
    unified: bool = False
    """Its memory is the host's, so GPU bytes count against the pod."""
    free_bytes: int | None = None
    """Known only for this machine's own cards."""


class Offer(Record):
    id: str
    """Stable while the hardware is; plans name their offers by it."""
    gpus: tuple[Gpu, ...] = ()
    """The cards that one pod could take together. None for an offer of CPU alone."""
    resource: str = "nvidia.com/gpu"
    """What a pod asks for. Offers share a plan only if this, `sharing` and `slices` are equal."""
    sharing: Sharing = "whole"
    slices: int = 1
    """Units of `resource` that each card is advertised as."""
    max_slices: int = 1
    """The most units that one pod can take and be sure they are of one card."""
    host_bytes: int | None = None
    disk_bytes: int | None = None
    cores: float | None = None
    """The most that a pod could request there; None if unknown."""
