"""A plan, and the refusal that takes its place when nothing fits."""

from typing import Literal

from pydantic import Field

from kubefit_core.files import ModelFile
from kubefit_core.record import Record
from kubefit_core.spec import CacheType, Placement
from kubefit_core.tasks import TASKS, Task
from kubefit_core.units import MIB

PLAN_VERSION = 1


def cuda_context(total_bytes: int) -> int:
    """CUDA's context grows with the multiprocessors, for which the card's size stands.

    It is 105 MiB on a T4, 309 on a V100, 409 on an RTX 4090 and 561 on an RTX PRO 6000.
    """
    return min(max(total_bytes // 50, 128 * MIB), 640 * MIB)


class Layout(Record):
    """Every setting that changes what the engine allocates. A dry run and a load take the same."""

    task: Task
    context: int
    concurrency: int
    cache_tokens: int
    cache_type: CacheType
    sequences: int
    """Sequences in the cache: those decoding, and idle ones kept for their prefix."""
    micro_batch: int
    """The most tokens in one step. An embedding input fits in one unless pooling is `last`."""
    pooling: Literal["mean", "cls", "last"] | None = None
    layer_split: tuple[int, ...] = ()
    """Layers on each card, the output layer included; the first layers stay on the CPU."""
    cpu_expert_layers: int = 0
    """The experts of this many layers, counted from the first, stay on the CPU."""

    @property
    def pools(self) -> bool:
        """Whether its task reduces each input to one result. See `TaskProfile.pools`."""
        return TASKS[self.task].pools


class PlannedMemory(Record):
    weights_bytes: int
    cache_bytes: int
    compute_bytes: int
    reserve_bytes: int
    """What llama.cpp does not count: CUDA's context and scratch pool, or our own processes."""

    @property
    def planned_bytes(self) -> int:
        return self.weights_bytes + self.cache_bytes + self.compute_bytes + self.reserve_bytes


class GpuMemory(PlannedMemory):
    product: str
    total_bytes: int
    usable_bytes: int = 0
    """What the pod may use of it: its share, less the driver's part and the headroom."""

    @property
    def own_bytes(self) -> int:
        """What must be free once CUDA's context is made, on a card of whatever size."""
        return self.planned_bytes - cuda_context(self.total_bytes)


class Plan(Layout):
    fits: Literal[True] = True
    version: int = PLAN_VERSION
    placement: Placement
    layers: int
    gpu_layers: int
    flash_attention: bool
    cpu: int
    """Threads."""
    milli_cpu: int = 1000
    """The pod's CPU request: a core a thread, or less for a pod that mostly waits."""
    host_bytes: int
    """The pod's memory request and limit."""
    extra_host_bytes: int | None = None
    """The part of the host's reserve that was added after a shortage."""
    checkpoint_bytes: int = Field(0, exclude_if=lambda count: not count)
    """The part of the host's reserve that the engine may fill with checkpoints and parked chats."""
    disk_bytes: int
    host: PlannedMemory
    gpus: tuple[GpuMemory, ...] = ()
    """The cards of the first of `offers`."""
    units: int = 0
    """How many of the offers' resource the pod asks for: cards, or slices of one."""
    slices: int | None = None
    """How many slices a shared card is cut into."""
    offers: tuple[str, ...] = ()
    """Ids of the offers checked to fit, the preferred first."""
    files: tuple[ModelFile, ...]


class Refusal(Record):
    fits: Literal[False] = False
    reason: str
    suggestions: tuple[str, ...] = ()
    """Changes that were themselves checked to fit."""
