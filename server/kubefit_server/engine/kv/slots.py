"""The plain data that the cache's books are kept in."""

from array import array
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

import numpy as np


class Memory(Protocol):
    """The cache itself. See `kubefit_core.llama.memory`."""

    window: int

    def can_rewind(self, sequence: int, length: int) -> bool: ...
    def truncate(self, sequence: int, length: int) -> None: ...
    def share(self, source: int, target: int, length: int, start: int = 0) -> None: ...
    def fork(self, source: int, target: int, length: int, state: Any) -> None: ...
    def saved_bytes(
        self, sequence: int, length: int, *, whole: bool, start: int = 0
    ) -> tuple[int, int]: ...
    def save(self, sequence: int, *, whole: bool, start: int = 0) -> Any: ...
    def restore(self, sequence: int, state: Any, *, whole: bool) -> None: ...


@dataclass(eq=False, slots=True)
class Saved:
    """A sequence's state after `length` tokens, in host memory."""

    length: int
    state: Any
    size: int
    copying: int
    """What it takes beyond `size` while it is saved or restored."""
    used: int = 0
    """Larger for the more recently used."""
    start: int = 0
    """The tokens before this are left out."""


@dataclass(eq=False, slots=True)
class Slot:
    sequence: int
    tokens: "array[int]" = field(default_factory=lambda: array("i"))
    computed: int = 0
    """Less than `len(tokens)` while the step that computes the rest is being planned."""
    asked: int = 0
    """The length of its latest prompt."""
    checkpoints: list[Saved] = field(default_factory=list)
    """The shortest first. Slots with a common prefix may have some in common."""
    parked: Saved | None = None
    """Its copy, for one that has left the cache."""
    scope: bytes = b""
    """The cache scope of the request that left its tokens. See `in_scope`."""


class Match(NamedTuple):
    slot: Slot | None
    length: int
    coming: int
    """The length that will match once running requests have got further."""
    checkpoint: Saved | None = None
    """What takes `slot` back to `length`, if cutting it does not."""
    follows: bool = False
    """Whether the prompt is that slot's next turn, so that nobody needs what it has beyond."""
    cached: "Match | None" = None
    """The part that is in the cache, if an ordinary model's parked `slot` has the rest."""


def in_scope(slots: Iterable[Slot], scope: bytes) -> list[Slot]:
    """The slots whose tokens may be compared with those of a request in `scope`.

    Every comparison of tokens goes through here, and not only those that lead to sharing. Where a
    checkpoint is made, whether a request waits and whether a conversation is parked can all be
    timed, so any of them would tell a caller how much of another's prompt it had guessed.
    """
    return [slot for slot in slots if slot.scope == scope]


def common_prefix(a: "array[int]", b: "array[int]") -> int:
    length = min(len(a), len(b))
    if not length or a[0] != b[0]:
        return 0
    differs = np.frombuffer(a, np.int32, length) != np.frombuffer(b, np.int32, length)
    first = int(differs.argmax())
    return first if differs[first] else length


def reusable(held: "array[int]", prompt: "array[int]") -> int:
    """A prompt's last token is always left to compute, for its logits."""
    return min(common_prefix(held, prompt), len(prompt) - 1)
