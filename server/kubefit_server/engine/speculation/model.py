"""Proposes what a draft model or a head predicts, for as long as that pays.

Unlike an n-gram match, a prediction has to be paid for before it can be judged. So while its drafts
are not used, the proposer spends a small share of the time on *probes*. A probe is a draft of one
token that the target does not compute, and that is only compared with the token sampled next.
"""

from array import array
from dataclasses import dataclass
from functools import lru_cache

from kubefit_server.engine.kv.slots import common_prefix
from kubefit_server.engine.scheduler import Chunk
from kubefit_server.engine.sequence import Sequence
from kubefit_server.engine.speculation.drafter import Drafter
from kubefit_server.engine.speculation.proposer import MOST_CACHE_KEYS

_LONGEST_DRAFT = 7  # at four tokens accepted in five, a longer one adds less than it costs
# A new cache key is taken to accept what a fair draft does, on the evidence of a few tokens.
_INITIAL_RATE, _INITIAL_TOKENS = 0.7, 8
_AVERAGED_TOKENS = 32
_PROBING_SHARE = 0.01
_RESTS_BEFORE_UNUSED = 3  # every answer ends with a step that has nothing to draft
# Catching up with a prompt must be repaid within this many tokens, or as many as are written.
_EXPECTED_ANSWER = 256


@dataclass(slots=True)
class Acceptance:
    """How the drafts for one cache key have fared."""

    rate: float = _INITIAL_RATE
    """The chance that a token is accepted, if those before it were."""
    tokens: int = _INITIAL_TOKENS
    rests: int = 0
    """How often the proposer has rested since its last draft."""
    probing_seconds: float = 0

    def count(self, *, accepted: bool) -> None:
        self.tokens = min(self.tokens + 1, _AVERAGED_TOKENS)
        self.rate += (accepted - self.rate) / self.tokens


class ModelProposer:
    def __init__(self, drafter: Drafter) -> None:
        self.acceptance_for = lru_cache(MOST_CACHE_KEYS)(lambda cache_key: Acceptance())
        self._drafter = drafter
        # The drafts of the step in hand, each after the number of tokens that come before it.
        self._unjudged: dict[Sequence, tuple[int, array[int]]] = {}

    def observe(self, batch: list[Chunk]) -> None:
        for chunk in batch:
            if chunk.sequence in self._unjudged:
                self._judge(chunk.sequence, *self._unjudged.pop(chunk.sequence))
        self._drafter.follow(batch, self._is_in_use)

    def forget(self, sequence: Sequence) -> None:
        self._unjudged.pop(sequence, None)
        self._drafter.forget(sequence)

    def chances(self, sequence: Sequence) -> list[float]:
        rate = self.acceptance_for(sequence.cache_key).rate
        return [rate**length for length in range(1, _LONGEST_DRAFT + 1)]

    def seconds(self, sequences: list[Sequence], length: int) -> float:
        """The time for catching up is spread over the steps that the answer is expected to take."""
        seconds = self._drafter.drafting_seconds(sequences, length)
        for sequence in sequences:
            written = len(sequence.tokens) - sequence.prompt_length
            tokens_left = min(sequence.tokens_left, max(_EXPECTED_ANSWER, written))
            share = min(1, (1 + length / 2) / tokens_left)
            seconds += share * self._drafter.catch_up_seconds(sequence)
        return seconds

    def draft(self, sequences: list[Sequence], length: int) -> dict[Sequence, "array[int]"]:
        for sequence in sequences:
            self.acceptance_for(sequence.cache_key).rests = 0
        return self._write(sequences, length)

    def rest(self, sequences: list[Sequence], seconds: float) -> None:
        """Probes the sequence that has least to catch up with, if its key has saved up the time."""
        keys = {sequence.cache_key for sequence in sequences}
        for acceptance in map(self.acceptance_for, keys):
            acceptance.rests += 1
            acceptance.probing_seconds += _PROBING_SHARE * seconds / len(keys)
        probed = min(sequences, key=self._drafter.catch_up_seconds)
        price = self._drafter.catch_up_seconds(probed) + self._drafter.drafting_seconds([probed], 1)
        acceptance = self.acceptance_for(probed.cache_key)
        if acceptance.probing_seconds >= price:
            acceptance.probing_seconds -= price
            self._write([probed], 1)

    def _is_in_use(self, sequence: Sequence) -> bool:
        return self.acceptance_for(sequence.cache_key).rests < _RESTS_BEFORE_UNUSED

    def _write(self, sequences: list[Sequence], length: int) -> dict[Sequence, "array[int]"]:
        drafts = self._drafter.draft(sequences, length)
        self._unjudged |= {each: (len(each.tokens), draft) for each, draft in drafts.items()}
        return drafts

    def _judge(self, sequence: Sequence, start: int, draft: "array[int]") -> None:
        """Counts each drafted token up to the first that the answer does not have."""
        acceptance, sampled = self.acceptance_for(sequence.cache_key), sequence.tokens[start:]
        accepted = common_prefix(draft, sampled)
        for index in range(min(accepted + 1, len(draft), len(sampled))):
            acceptance.count(accepted=index < accepted)
