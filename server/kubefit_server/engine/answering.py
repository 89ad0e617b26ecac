"""One running answer: from logits to its next tokens."""

from array import array
from typing import Literal

import msgspec
import numpy as np

from kubefit_core.llama import heap
from kubefit_core.llama.vocabulary import Vocabulary
from kubefit_server.engine.constraint import Constraint
from kubefit_server.engine.drafting import Drafter, Odds
from kubefit_server.engine.messages import Generate, Token
from kubefit_server.engine.sampling import Logits, Sampler, likeliest, log_total


class Answering:
    """Built from the answer so far, so it can be dropped while the request waits."""

    def __init__(
        self, order: Generate, tokens: "array[int]", vocabulary: Vocabulary, odds: Odds
    ) -> None:
        self._order, self._tokens, self._vocabulary = order, tokens, vocabulary
        self._sampler = Sampler(order.sampling, tokens[order.prompt_tokens :])
        self.drafter = Drafter(tokens, odds)
        self.constraint: Constraint | None = None
        if order.grammar:
            self.renew_constraint()

    def renew_constraint(self) -> None:
        """Drops the tables that the grammar has built for text already written."""
        assert self._order.grammar
        if self.constraint:
            self.constraint = None
            heap.trim()
        so_far = self._tokens[self._order.prompt_tokens :]
        self.constraint = Constraint(self._order.grammar, self._vocabulary, so_far)

    @property
    def grammar_bytes(self) -> int:
        return self.constraint.bytes if self.constraint else 0

    @property
    def room(self) -> int:
        return self._order.prompt_tokens + self._order.max_tokens - len(self._tokens)

    def advance(self, logits: Logits) -> list[Token]:
        """The token picked, and any after it that the grammar leaves no choice about."""
        sampling, constraint = self._order.sampling, self.constraint
        raw = None if sampling.top_logprobs is None else logits.copy()
        self._sampler.adjust(logits, self._tokens)
        if constraint:
            constraint.mask(logits)
        elif sampling.ignore_eos:
            logits[self._vocabulary.ends] = -np.inf
        events = [self._append(self._sampler.pick(logits))]
        if raw is not None:
            events[0].logprobs = self._logprobs(raw, events[0].token, sampling.top_logprobs)
        elif constraint:
            while not events[-1].finish and (forced := constraint.forced()):
                for token in forced[: self.room]:
                    events.append(self._append(token))
        return events

    def _append(self, token: int) -> Token:
        self._tokens.append(token)
        self._sampler.accept(token)
        self.drafter.follow()
        if self.constraint:
            self.constraint.accept(token)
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
