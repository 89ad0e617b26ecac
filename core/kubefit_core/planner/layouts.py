"""From what the user stated to the layouts worth trying, before any card is considered."""

from dataclasses import dataclass
from typing import Literal

from kubefit_core.memory.dry_run import ModelTraits, UnsupportedError
from kubefit_core.plan import Layout
from kubefit_core.spec import MAX_CONCURRENCY, Sizing
from kubefit_core.tasks import TASKS
from kubefit_core.units import round_up

DEFAULT_CONTEXT = 8192
DEFAULT_CONCURRENCY = 8
MICRO_BATCH = 512
# Sequences beyond the running ones keep prefixes, and their rows of logits check guessed tokens.
# Past 8 rows Maxwell and the P100 widen the whole output matrix, and from 64 so does Volta.
FEW_SEQUENCES, MANY_SEQUENCES = 8, 48
EMBEDDING_SEQUENCES = 32
CACHE_STEP = 1024
LARGEST_GROWN_CACHE = 1 << 21  # llama.cpp keeps about 50 bytes of host memory for each cell

_POOLING: dict[int, Literal["mean", "cls", "last"]] = {1: "mean", 2: "cls", 3: "last"}


@dataclass(frozen=True)
class Layouts:
    traits: ModelTraits
    sizing: Sizing

    def smallest(self) -> Layout:
        """The least that keeps every promise. Raises if the model itself cannot keep one."""
        traits, sizing = self.traits, self.sizing
        self._check()
        context = sizing.context or min(
            DEFAULT_CONTEXT, self._trained, sizing.cache_tokens or DEFAULT_CONTEXT
        )
        concurrency = sizing.concurrency or DEFAULT_CONCURRENCY
        task = sizing.task or ("embed" if traits.pooling or not traits.causal else "generate")
        pooling, micro_batch = None, MICRO_BATCH
        sequences = min(MAX_CONCURRENCY, max(MANY_SEQUENCES, 2 * concurrency))
        if 2 * concurrency <= FEW_SEQUENCES:
            sequences = FEW_SEQUENCES
        if TASKS[task].pools:
            pooling = _POOLING.get(traits.pooling, "last" if traits.causal else "mean")
            sequences = max(EMBEDDING_SEQUENCES, concurrency)
            if not (traits.causal and pooling == "last"):
                micro_batch = max(MICRO_BATCH, context)
        if traits.stateful:
            sequences = concurrency
        if TASKS[task].pools:  # llama.cpp aborts in pooling unless its trial batch divides evenly
            micro_batch = round_up(micro_batch, sequences)
        return Layout(
            task=task,
            context=context,
            concurrency=concurrency,
            cache_tokens=sizing.cache_tokens or context,
            cache_type=sizing.cache_type or "f16",
            sequences=sequences,
            micro_batch=micro_batch,
            pooling=pooling,
        )

    def modest(self) -> list[Layout]:
        """For memory that others share, the best first: twice the context, else the least."""
        least = self.smallest()
        doubled = min(2 * least.context, self._largest_cache(least, least.context))
        if doubled <= least.cache_tokens:
            return [least]
        return [least.model_copy(update={"cache_tokens": doubled}), least]

    def grown_caches(self) -> list[int]:
        """For a GPU of its own: every size of cache worth trying, the largest first."""
        least = self.smallest()
        largest = self._largest_cache(least, self._largest_context(least))
        steps = range((largest - 1) // CACHE_STEP * CACHE_STEP, least.cache_tokens, -CACHE_STEP)
        return [largest, *steps]

    def grown(self, cache_tokens: int) -> Layout:
        """The context grows first, as far as the cache holds it."""
        least = self.smallest()
        context = min(self._largest_context(least), cache_tokens)
        return least.model_copy(update={"context": context, "cache_tokens": cache_tokens})

    @property
    def _trained(self) -> int:
        return self.traits.trained_context or DEFAULT_CONTEXT

    def _largest_context(self, least: Layout) -> int:
        return least.context if self.sizing.context or least.pools else self._trained

    def _largest_cache(self, least: Layout, context: int) -> int:
        if self.sizing.cache_tokens or not self.traits.causal:
            return least.cache_tokens
        return max(least.cache_tokens, min(context * least.concurrency, LARGEST_GROWN_CACHE))

    def _check(self) -> None:
        traits, sizing = self.traits, self.sizing
        if traits.pooling and traits.pooling not in _POOLING:
            raise UnsupportedError(
                "this is a reranking model (rank pooling), which kubefit does not serve; "
                "choose a chat or embedding model"
            )
        if sizing.task and not TASKS[sizing.task].pools and not traits.causal:
            raise UnsupportedError("this model is an encoder and cannot generate; leave task out")
        if sizing.context and 0 < traits.trained_context < sizing.context:
            raise UnsupportedError(
                f"context {sizing.context:,} is more than the {traits.trained_context:,} tokens "
                "that the model was trained for"
            )
