"""One running answer: from logits to its next tokens."""

from array import array
from typing import Literal

import msgspec
import numpy as np
from msgspec.structs import replace

from kubefit_core.llama import heap
from kubefit_core.llama.vocabulary import Vocabulary
from kubefit_server.engine.grammar import Constraint, blank_tokens
from kubefit_server.engine.messages import GenerateSequence, Token
from kubefit_server.engine.sampling import Logits, Sampler, likeliest, log_total
from kubefit_server.engine.speculation import Drafter, Odds

# Added to the seed for second picks. The choices of a request have seeds one apart, so it is large.
_SECOND_SEED = 1 << 64


class Answering:
    """Built from the answer so far, so it can be dropped while the request waits."""

    def __init__(
        self, order: GenerateSequence, tokens: "array[int]", vocabulary: Vocabulary, odds: Odds
    ) -> None:
        self._order, self._tokens, self._vocabulary = order, tokens, vocabulary
        self._prompt_tokens = order.prompt.cells
        so_far = tokens[self._prompt_tokens :]
        self._sampler = Sampler(order.sampling, so_far)
        self.drafter = Drafter(tokens, odds)
        self.constraint: Constraint | None = None
        if order.grammar:
            reseeded = replace(order.sampling, seed=order.sampling.seed + _SECOND_SEED)
            self._second_sampler = Sampler(reseeded, so_far)
            self.renew_constraint()

    def renew_constraint(self) -> None:
        """Drops the tables that the grammar has built for text already written."""
        assert self._order.grammar
        if self.constraint:
            self.constraint = None
            heap.trim()
        so_far = self._tokens[self._prompt_tokens :]
        self.constraint = Constraint(self._order.grammar, self._vocabulary, so_far)

    @property
    def grammar_bytes(self) -> int:
        return self.constraint.bytes if self.constraint else 0

    @property
    def room(self) -> int:
        return self._prompt_tokens + self._order.max_tokens - len(self._tokens)

    def advance(self, logits: Logits) -> list[Token]:
        """The token picked, and any after it that the grammar leaves no choice about."""
        sampling, constraint = self._order.sampling, self.constraint
        raw = None if sampling.top_logprobs is None else logits.copy()
        self._sampler.adjust(logits, self._tokens)
        if sampling.ignore_eos and not constraint:
            logits[self._vocabulary.ends] = -np.inf
        picked = self._pick_within(constraint, logits) if constraint else self._sampler.pick(logits)
        events = [self._append(picked)]
        if raw is not None:
            events[0].logprobs = self._logprobs(raw, events[0].token, sampling.top_logprobs)
        elif constraint:
            while not events[-1].finish and (forced := constraint.forced()):
                for token in forced[: self.room]:
                    events.append(self._append(token))
        return events

    def _pick_within(self, constraint: Constraint, logits: Logits) -> int:
        """The token that a free answer would have had, unless the grammar forbids it.

        Masking first would shift every draw, and so change even answers that meet the grammar.
        """
        allowed = constraint.allowed(len(logits))
        token = self._sampler.pick(logits.copy())
        if allowed[token]:
            return token
        np.putmask(logits, ~allowed, -np.inf)
        # A model that is denied its word would rather stall with white space than write another.
        if self._vocabulary.describe(self._tokens[-1])[0][-1:].isspace():
            without_blanks = logits.copy()
            without_blanks[blank_tokens(self._vocabulary)] = -np.inf
            if without_blanks.max() > -np.inf:
                logits = without_blanks
        return self._second_sampler.pick(logits)

    def _append(self, token: int) -> Token:
        self._tokens.append(token)
        self._sampler.accept(token)
        self.drafter.follow()
        if self.constraint:
            self.constraint.accept(token)
            self._second_sampler.accept(token)
        piece, control, ends = self._vocabulary.describe(token)
        finish: Literal["stop", "length"] | None = None
        if ends or not self.room:
            finish = "stop" if ends else "length"
        return Token(self._order.id, token, piece, control, b"", finish)

    def _logprobs(self, logits: Logits, token: int, count: int | None) -> bytes:
        total = log_total(logits)
        tokens = [token, *(likeliest(logits, count).tolist() if count else ())]
        pairs = [(self._vocabulary.piece(each), float(logits[each]) - total) for each in tokens]
        return msgspec.msgpack.encode(pairs)
