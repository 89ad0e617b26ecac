"""Keeps an answer within a grammar."""

from collections.abc import Sequence

import numpy as np
import psutil
from llguidance import LLMatcher, LLParserLimits

from kubefit_core.llama.vocabulary import Vocabulary
from kubefit_server.engine.sampling import Logits

_PROCESS = psutil.Process()


class GrammarError(Exception):
    pass


class Constraint:
    def __init__(self, grammar: str, vocabulary: Vocabulary, answer: Sequence[int]) -> None:
        tokenizer = vocabulary.for_grammars
        self._end = vocabulary.ends[:1]
        before = _PROCESS.memory_info().rss
        limits = LLParserLimits(verbose_errors=False)
        self._matcher = LLMatcher(tokenizer, grammar, log_level=0, limits=limits)
        self._matcher.consume_tokens(list(answer))
        # llguidance builds its tables as it goes and does not say how large they are.
        self.bytes: int = _PROCESS.memory_info().rss - before

    def mask(self, logits: Logits) -> None:
        before = _PROCESS.memory_info().rss
        bits = np.frombuffer(self._matcher.compute_bitmask(), np.uint8)
        self.bytes += _PROCESS.memory_info().rss - before
        if self._matcher.is_error():
            raise GrammarError(self._matcher.get_error().partition("\n")[0])
        forbidden = np.unpackbits(~bits, count=len(logits), bitorder="little").view(bool)
        np.putmask(logits, forbidden, -np.inf)

    def forced(self) -> list[int]:
        """The tokens that must come next, the answer's end among them."""
        return (
            self._end
            if self._matcher.is_stopped() and not self._matcher.is_error()
            else self._matcher.compute_ff_tokens()
        )

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
