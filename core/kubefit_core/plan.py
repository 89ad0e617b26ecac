"""A plan, and the messages between the operator and a planning Job."""

from typing import Literal

from pydantic import Field

from kubefit_core.offer import Offer
from kubefit_core.preset import Preset
from kubefit_core.record import Record
from kubefit_core.shortage import Correction
from kubefit_core.spec import CacheType, ModelSpec, Placement, Task
from kubefit_core.units import MIB

PLAN_VERSION = 1


def cuda_context(total_bytes: int) -> int:
    """CUDA's context grows with the multiprocessors, for which the card's size stands.

    It is 105 MiB on a T4, 309 on a V100, 409 on an RTX 4090 and 561 on an RTX PRO 6000.
    """
    return min(max(total_bytes // 50, 128 * MIB), 640 * MIB)


class ModelFile(Record):
    """One file of a model, pinned so that every replica serves the same bytes."""

    url: str
    size: int
    sha256: str | None = None
    etag: str | None = None
    """For a file with no digest: its ETag, or else when it was last changed."""
    preset: Preset | None = None
    """On the first file from a registry: the defaults that an Ollama manifest gives, if any."""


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


class Memory(Record):
    weights_bytes: int
    cache_bytes: int
    compute_bytes: int
    reserve_bytes: int
    """What llama.cpp does not count: CUDA's context and scratch pool, or our own processes."""

    @property
    def planned_bytes(self) -> int:
        return self.weights_bytes + self.cache_bytes + self.compute_bytes + self.reserve_bytes


class GpuMemory(Memory):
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
    host: Memory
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


class PlanRequest(Record):
    """What a planning Job is asked."""

    spec: ModelSpec
    offers: tuple[Offer, ...]
    files: tuple[ModelFile, ...] | None = None
    """The files pinned by an earlier plan, to keep."""
    correction: Correction | None = None
    """What was learnt from pods that ran out of memory."""


class PlanAnswer(Record):
    """A planning Job's last log line. One of `plans`, `refusal` and `error` is set."""

    version: int = PLAN_VERSION
    plans: tuple[Plan, ...] = ()
    """One for each shape that fits, the best first."""
    refusal: Refusal | None = None
    error: str | None = None
    """The model could not be read; trying again may help."""
