"""Chooses the drafts of a whole step together, since they share its spare capacity.

The proposers are ranked by cost. The step is reckoned with the cheapest alone, and then with each
sequence taking the likelier draft of two, and the quicker way is taken. So a long n-gram match is
preferred to a draft model, and a model that does not pay never holds back the n-grams.

A recurrent state takes back rejected tokens from copies that llama.cpp keeps only until its next
micro-batch. So drafted runs must be the last and the longest of their batch, and all equally long.
"""

from array import array
from functools import partial

from kubefit_core.llama.memory import KvMemory
from kubefit_server.engine.scheduler import Chunk
from kubefit_server.engine.sequence import Sequence
from kubefit_server.engine.speculation import lengths
from kubefit_server.engine.speculation.drafter import Drafter
from kubefit_server.engine.speculation.model import ModelProposer
from kubefit_server.engine.speculation.ngram import NgramProposer
from kubefit_server.engine.speculation.proposer import Proposer
from kubefit_server.engine.step_cost import StepCost

# Reckoning takes time too, so after a step with no drafts only n-grams are tried for this many.
_RESTING_STEPS = 8


class Speculator:
    def __init__(self, cost: StepCost, memory: KvMemory, drafter: Drafter | None = None) -> None:
        self._cost = cost
        self._longest = memory.rollback_tokens if memory.recurrent else lengths.LENGTHS[-1]
        self._proposers: list[Proposer] = [NgramProposer()]
        if drafter:
            self._proposers.append(ModelProposer(drafter))
        self._resting_steps = 0

    def observe(self, batch: list[Chunk]) -> None:
        """Takes in a batch that has just been sampled, before the next is computed."""
        for proposer in self._proposers:
            proposer.observe(batch)

    def forget(self, sequence: Sequence) -> None:
        self._resting_steps = 0
        for proposer in self._proposers:
            proposer.forget(sequence)

    def propose(self, chunks: list[Chunk], most: int) -> list[tuple[Chunk, "array[int]"]]:
        """Drafts up to `most` tokens in all for a step of decoding sequences."""
        if not self._longest:
            return []
        sequences, cells = [chunk.sequence for chunk in chunks], [chunk.end for chunk in chunks]
        choice, sources = self._choose(sequences, cells, most)
        if self._resting_steps:
            self._resting_steps -= 1
        elif not choice.drafting:
            self._resting_steps = _RESTING_STEPS
            seconds = _RESTING_STEPS * self._cost.of_equal_runs(len(chunks), 1, sum(cells))
            for proposer in self._proposers:
                proposer.rest(sequences, seconds)
        drafts: dict[Sequence, array[int]] = {}
        for proposer, own in _by_source(sequences, sources, choice.drafting).items():
            drafts |= proposer.draft(own, choice.length)
        return [(chunk, drafts[chunk.sequence]) for chunk in chunks if chunk.sequence in drafts]

    def _choose(
        self, sequences: list[Sequence], cells: list[int], most: int
    ) -> tuple[lengths.Choice, list[Proposer]]:
        """Returns the best choice, and the proposer that it takes for each sequence."""
        sources = [self._proposers[0]] * len(sequences)
        chances: list[list[float]] = [[]] * len(sequences)
        ways = []
        for proposer in self._proposers[: 1 if self._resting_steps else None]:
            for index, sequence in enumerate(sequences):
                own = proposer.chances(sequence)[: min(self._longest, sequence.tokens_left - 1)]
                if sum(own) > sum(chances[index]):
                    sources[index], chances[index] = proposer, own
            writing = partial(_writing_seconds, sequences, sources)
            choice = lengths.choose(chances, cells, most, self._cost, writing, self._longest)
            ways.append((choice, sources[:]))
        return max(ways, key=lambda way: way[0].tokens_a_second)


def _by_source(
    sequences: list[Sequence], sources: list[Proposer], drafting: list[int]
) -> dict[Proposer, list[Sequence]]:
    groups: dict[Proposer, list[Sequence]] = {}
    for index in drafting:
        groups.setdefault(sources[index], []).append(sequences[index])
    return groups


def _writing_seconds(
    sequences: list[Sequence], sources: list[Proposer], length: int, drafting: list[int]
) -> float:
    groups = _by_source(sequences, sources, drafting)
    return sum([proposer.seconds(own, length) for proposer, own in groups.items()])
