"""A plan, and the messages between the operator and a planning Job."""

from typing import Literal

from kubefit_core.offer import Offer
from kubefit_core.record import Record
from kubefit_core.spec import CacheType, ModelSpec, Placement, Task

PLAN_VERSION = 1


class ModelFile(Record):
    """One file of a model, pinned so that every replica serves the same bytes."""

    url: str
    size: int
    sha256: str | None = None
    etag: str | None = None
    """For a file with no digest: its ETag, or else when it was last changed."""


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
    disk_bytes: int
    host: Memory
    gpus: tuple[GpuMemory, ...] = ()
    """The cards of the first of `offers`."""
    units: int = 0
    """How many of the offers' resource the pod asks for: cards, or slices of one."""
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


class PlanAnswer(Record):
    """A planning Job's last log line. One of `plans`, `refusal` and `error` is set."""

    version: int = PLAN_VERSION
    plans: tuple[Plan, ...] = ()
    """One for each shape that fits, the best first."""
    refusal: Refusal | None = None
    error: str | None = None
    """The model could not be read; trying again may help."""
