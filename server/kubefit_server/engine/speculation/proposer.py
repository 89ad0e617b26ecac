"""What every source of drafts offers to the `Speculator`."""

from array import array
from typing import Protocol

from kubefit_server.engine.scheduler import Chunk
from kubefit_server.engine.sequence import Sequence

MOST_CACHE_KEYS = 256
"""A proposer keeps acceptance rates for this many cache keys, in under 1 KiB each.

Shared rates would let one caller's speed show how another caller's answers run.
"""


class Proposer(Protocol):
    def observe(self, batch: list[Chunk]) -> None:
        """Takes in a batch that has just been computed and sampled."""

    def forget(self, sequence: Sequence) -> None:
        """Drops a sequence that has ended or has been preempted."""

    def chances(self, sequence: Sequence) -> list[float]:
        """For each token that it could draft, gives the chance that the draft holds that far."""

    def seconds(self, sequences: list[Sequence], length: int) -> float:
        """Gives the time that it would take to write those drafts."""

    def draft(self, sequences: list[Sequence], length: int) -> dict[Sequence, "array[int]"]:
        """Writes drafts of exactly that length, but none for a sequence it is not ready for."""

    def rest(self, sequences: list[Sequence], seconds: float) -> None:
        """Learns that the sequences are about to decode for so long without its drafts."""
