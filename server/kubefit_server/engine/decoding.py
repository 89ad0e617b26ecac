"""Turns the logits of a batch into the next tokens of every sequence in it.

A sequence gets more than one token from a step in two ways, and neither changes its answer. Where
the step computed a draft, a token is sampled after each drafted one for as long as the two agree.
Where a grammar leaves no choice, its tokens are appended without asking the model.

A `SequenceSampler` is built from the answer so far and holds nothing else. So it is dropped when
its sequence is preempted, and an answer goes on in the same way after a restart of the engine.
"""

from collections.abc import Callable, Iterator
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from kubefit_core.llama import heap
from kubefit_core.llama.vocabulary import Vocabulary
from kubefit_core.units import format_bytes
from kubefit_server.engine.grammar import GrammarError, GrammarMatcher, blank_tokens
from kubefit_server.engine.messages import Failed, Token
from kubefit_server.engine.sampling import Logits, Sampler, likeliest, log_total
from kubefit_server.engine.scheduler import Chunk
from kubefit_server.engine.sequence import Sequence

# It is added to the seed for the draws that replace a forbidden token. It is large because the
# choices of one request have seeds that are one apart.
_REDRAW_SEED_OFFSET = 1 << 64


class SequenceSampler:
    """Picks one sequence's tokens, within its grammar if it has one, and appends them to it."""

    def __init__(self, sequence: Sequence, vocabulary: Vocabulary) -> None:
        self._sequence, self._vocabulary = sequence, vocabulary
        self._sampler = Sampler(sequence.sampling, sequence.answer)
        self._matcher: GrammarMatcher | None = None
        if sequence.grammar:
            reseeded = replace(sequence.sampling, seed=sequence.sampling.seed + _REDRAW_SEED_OFFSET)
            self._redraw_sampler = Sampler(reseeded, sequence.answer)
            self.rebuild_grammar()

    @property
    def grammar_bytes(self) -> int:
        return self._matcher.bytes if self._matcher else 0

    def rebuild_grammar(self) -> None:
        """Frees the tables that the grammar has built for text that is already written."""
        assert self._sequence.grammar
        if self._matcher:
            self._matcher = None
            heap.trim()
        self._matcher = GrammarMatcher(
            self._sequence.grammar, self._vocabulary, self._sequence.answer
        )

    def advance(self, logits: Logits) -> list[Token]:
        """Returns the token picked, and any after it that the grammar leaves no choice about."""
        settings, matcher = self._sequence.sampling, self._matcher
        unadjusted = None if settings.top_logprobs is None else logits.copy()
        self._sampler.adjust(logits, self._sequence.tokens)
        if settings.ignore_eos and not matcher:
            logits[self._vocabulary.ends] = -np.inf
        picked = self._pick_within(matcher, logits) if matcher else self._sampler.pick(logits)
        events = [self._append(picked)]
        if unadjusted is not None:  # forced tokens would have no log probabilities
            events[0].logprobs = self._logprobs(unadjusted, picked, settings.top_logprobs)
        elif matcher:
            while not events[-1].finish and (forced := matcher.forced()):
                events += map(self._append, forced[: self._sequence.tokens_left])
        return events

    def _pick_within(self, matcher: GrammarMatcher, logits: Logits) -> int:
        """Returns the token that a free answer would have had, unless the grammar forbids it.

        Masking first would shift every draw, and so change even answers that meet the grammar.
        """
        allowed = matcher.allowed(len(logits))
        token = self._sampler.pick(logits.copy())
        if allowed[token]:
            return token
        np.putmask(logits, ~allowed, -np.inf)
        # A model that is denied its word would rather stall with white space than write another.
        if self._vocabulary.piece(self._sequence.tokens[-1])[-1:].isspace():
            without_blanks = logits.copy()
            without_blanks[blank_tokens(self._vocabulary)] = -np.inf
            if without_blanks.max() > -np.inf:
                logits = without_blanks
        return self._redraw_sampler.pick(logits)

    def _append(self, token: int) -> Token:
        self._sequence.tokens.append(token)
        self._sampler.accept(token)
        if self._matcher:
            self._matcher.accept(token)
            self._redraw_sampler.accept(token)
        piece, is_control, ends_answer = self._vocabulary.describe(token)
        finish: Literal["stop", "length"] | None = None
        if ends_answer or not self._sequence.tokens_left:
            finish = "stop" if ends_answer else "length"
        return Token(self._sequence.id, token, piece, is_control, b"", finish)

    def _logprobs(self, logits: Logits, token: int, count: int | None) -> bytes:
        total = log_total(logits)
        tokens = [token, *(likeliest(logits, count).tolist() if count else ())]
        pairs = [(self._vocabulary.piece(each), float(logits[each]) - total) for each in tokens]
        return msgspec.msgpack.encode(pairs)


class BatchSampler:
    def __init__(self, vocabulary: Vocabulary, grammar_limit: int) -> None:
        """`grammar_limit` is the host memory that all the grammars in use may take together."""
        self.decoding: dict[Sequence, SequenceSampler] = {}
        """The running sequences that are past their prefill."""
        self._vocabulary = vocabulary
        self._grammar_limit = grammar_limit

    def forget(self, sequence: Sequence) -> None:
        self.decoding.pop(sequence, None)

    def sample(self, batch: list[Chunk], logits: Callable[[int], Logits]) -> list[Token | Failed]:
        """`logits` gives the output for a token of the batch, by its index."""
        events: list[Token | Failed] = []
        end = 0
        for chunk in batch:
            end += len(chunk.tokens)
            try:
                events += self._sample_chunk(chunk, end, logits)
            except GrammarError as error:
                reason = f"The schema is too complex: {error}. Simplify it."
                events.append(Failed(chunk.sequence.id, 400, reason))
            except ArithmeticError as error:
                events.append(Failed(chunk.sequence.id, 500, f"No token could be picked: {error}."))
        return events

    def enforce_grammar_limit(self) -> Iterator[Failed]:
        """Rebuilds the largest grammars until all fit. If that is not enough, the largest fail."""
        limit, rebuilt = self._grammar_limit, set()
        while sum([each.grammar_bytes for each in self.decoding.values()]) > limit:
            sequence = max(self.decoding, key=lambda each: self.decoding[each].grammar_bytes)
            if sequence not in rebuilt:
                rebuilt.add(sequence)
                self.decoding[sequence].rebuild_grammar()
                continue
            size = self.decoding.pop(sequence).grammar_bytes
            reason = (
                f"The schema takes {format_bytes(size)}, and all that are in use have "
                f"{format_bytes(limit)} between them."
            )
            yield Failed(sequence.id, 400 if size > limit else 429, reason)

    def _sample_chunk(
        self, chunk: Chunk, end: int, logits: Callable[[int], Logits]
    ) -> Iterator[Token]:
        """`end` is the batch index just past the chunk."""
        if chunk.outputs and chunk.sequence not in self.decoding:
            self.decoding[chunk.sequence] = SequenceSampler(chunk.sequence, self._vocabulary)
        for drafts_left in reversed(range(chunk.outputs)):
            drafted = chunk.tokens[-drafts_left] if drafts_left else None
            events = self.decoding[chunk.sequence].advance(logits(end - 1 - drafts_left))
            yield from events
            # The next row of logits is of use only if the drafted token is all that was appended.
            if events[-1].finish or len(events) > 1 or events[0].token != drafted:
                return
