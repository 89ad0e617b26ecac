"""What a dry run tells the planner. Plain data, so that it crosses from the child process."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from kubefit_core.errors import KubefitError
from kubefit_core.offer import Gpu
from kubefit_core.plan import Layout

# The compute capabilities at which ggml's CUDA backend changes what it allocates.
MAXWELL, PASCAL, PASCAL_DP4A, VOLTA, TURING, AMPERE = _GENERATIONS = (50, 60, 61, 70, 75, 80)


class UnsupportedError(KubefitError):
    """The engine cannot run this model, or not with these settings. Trying again will not help."""


class Kernels(NamedTuple):
    """All that a card's buffers depend on, so cards with equal kernels share a dry run."""

    generation: int
    unified: bool = False

    @classmethod
    def of(cls, gpu: Gpu) -> "Kernels":
        """A card that does not tell its compute capability is taken for a Turing."""
        major, _, minor = (gpu.compute_capability or "").partition(".")
        level = 10 * int(major) + int(minor or 0) if (major + minor).isdecimal() else TURING
        return cls(max((g for g in _GENERATIONS if g <= level), default=MAXWELL), gpu.unified)


class Buffers(NamedTuple):
    weights: int = 0
    cache: int = 0
    compute: int = 0


class Measurement(NamedTuple):
    host: Buffers
    gpus: tuple[Buffers, ...] = ()
    scratch: tuple[int, ...] = ()
    """What each card takes beyond its buffers as it computes: mostly its scratch pool."""
    layers: tuple[int, ...] = ()
    """GPU bytes of each layer's weights and cache. The output layer is the last."""
    experts: tuple[int, ...] = ()
    """The part of each of `layers` that is experts."""
    flash_attention: bool = True


@dataclass(frozen=True)
class ModelTraits:
    """What the engine says of a model, whatever the settings."""

    layers: int
    """With the output layer."""
    trained_context: int
    causal: bool
    stateful: bool
    """Its cache grows with the number of sequences: sliding windows and recurrent state."""
    pooling: int
    """llama.cpp's `llama_pooling_type`; 0 if the file names none."""
    vocabulary: int
    embedding_length: int
    header_bytes: int
    gpu_weights_bytes: int
    """With every layer on one card."""


Measure = Callable[[Layout, tuple[Kernels, ...]], Measurement]
