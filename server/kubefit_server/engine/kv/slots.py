"""The records that the caches keep, and the comparison of a prompt with them.

llama.cpp's cache has a fixed number of numbered sequences. Each is a *slot* here. A slot is busy
while one of our sequences runs in it, and then stays idle with its tokens until they are needed by
a later prompt or their cells are needed by someone else.
"""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from kubefit_server.engine.segments import CacheKey, Positions

LEAST_GAIN = 16
"""Saving or restoring a state costs a step and a copy. Fewer tokens than this do not repay it."""
REWRITTEN_TAIL = 8
"""A chat template may write this many of a prompt's last tokens differently in the follow-up.

They are the opening of the answer, such as Qwen3.5's `<think>`, which the history leaves out.
"""


@dataclass(eq=False, slots=True)
class SavedState:
    """A slot's state after `length` tokens, in host memory."""

    length: int
    data: Any
    size: int
    copy_bytes: int
    """The host memory that it takes beyond `size` while it is being saved or restored."""
    last_used: int = 0
    start: int = 0
    """The cells before this one are left out of the copy."""


@dataclass(eq=False, slots=True)
class Slot:
    seq_id: int
    """llama.cpp's number for it."""
    tokens: "array[int]" = field(default_factory=lambda: array("i"))
    computed: int = 0
    """It is less than `len(tokens)` while the step that computes the rest is being scheduled."""
    prompt_length: int = 0
    """The length that its latest sequence had when it was admitted."""
    checkpoints: list[SavedState] = field(default_factory=list)
    """The shortest comes first. Slots with a common prefix may have checkpoints in common."""
    offloaded: SavedState | None = None
    """It is set on the record of a conversation that has left the cache for host memory."""
    cache_key: CacheKey = field(default_factory=CacheKey)
    positions: Positions = field(default_factory=Positions)

    def is_followed_up(self, common: int) -> bool:
        """Whether a prompt that has `common` tokens in common with it carries on its conversation.

        Nobody is then expected to want what the slot holds beyond those tokens.
        """
        repeated = min(self.prompt_length - REWRITTEN_TAIL, len(self.tokens))
        return common >= max(LEAST_GAIN, repeated)

    def last_checkpoint(self, length: int) -> SavedState | None:
        """Returns its longest checkpoint of at most `length` tokens."""
        return next((each for each in reversed(self.checkpoints) if each.length <= length), None)

    @property
    def offload_cost(self) -> int:
        """The cost of copying it to or from host memory, as a number of tokens to compute."""
        return LEAST_GAIN + len(self.tokens) // 16


class PrefixMatch(NamedTuple):
    """Where a prompt can start from: the first `length` tokens of `slot`."""

    slot: Slot | None = None
    length: int = 0
    upcoming: int = 0
    """The length that will match once the running sequences have got further."""
    checkpoint: SavedState | None = None
    """It takes `slot` back to `length`, where cutting the slot cannot."""
    is_follow_up: bool = False
    in_cache: "PrefixMatch | None" = None
    """The best match among the slots in the cache, if `slot` is an offloaded one that has more."""


def with_key(slots: Iterable[Slot], cache_key: CacheKey) -> list[Slot]:
    """Returns the slots whose tokens may be compared with those of a prompt that has this key.

    Every comparison of tokens goes through here, and not only those that lead to sharing. Where a
    checkpoint is made, whether a sequence waits and whether a conversation is offloaded can all be
    timed, so any of them would tell a caller how much of another's prompt it had guessed.
    """
    return [slot for slot in slots if slot.cache_key == cache_key]


def common_prefix(a: "array[int]", b: "array[int]") -> int:
    length = min(len(a), len(b))
    if not length or a[0] != b[0]:
        return 0
    differs = np.frombuffer(a, np.int32, length) != np.frombuffer(b, np.int32, length)
    first = int(differs.argmax())
    return first if differs[first] else length


def reusable(held: "array[int]", prompt: "array[int]") -> int:
    """Returns the common prefix, less the prompt's last token: its logits must be computed."""
    return min(common_prefix(held, prompt), len(prompt) - 1)
