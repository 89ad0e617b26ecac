"""Keeps an answer within a grammar."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import psutil
from llguidance import LLMatcher, LLParserLimits
from numpy.typing import NDArray

from kubefit_core.llama.vocabulary import Vocabulary
from kubefit_server.engine.sampling import Logits

_PROCESS = psutil.Process()


class GrammarError(Exception):
    pass


def _unpacked(bitmask: bytes, count: int) -> NDArray[np.bool_]:
    return np.unpackbits(np.frombuffer(bitmask, np.uint8), count=count, bitorder="little").view(
        bool
    )


@cache
def blank_tokens(vocabulary: Vocabulary) -> NDArray[np.intp]:
    """The tokens that are nothing but white space."""
    matcher = LLMatcher(vocabulary.for_grammars, r"start: /[ \t\r\n]+/", log_level=0)
    return np.flatnonzero(_unpacked(matcher.compute_bitmask(), vocabulary.size))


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

    def allowed(self, count: int) -> NDArray[np.bool_]:
        """For each of `count` tokens, whether it may come next."""
        before = _PROCESS.memory_info().rss
        bitmask = self._matcher.compute_bitmask()
        self.bytes += _PROCESS.memory_info().rss - before
        if self._matcher.is_error():
            raise GrammarError(self._matcher.get_error().partition("\n")[0])
        return _unpacked(bitmask, count)

    def mask(self, logits: Logits) -> None:
        np.putmask(logits, ~self.allowed(len(logits)), -np.inf)

    def forced(self) -> list[int]:
        """The tokens that must come next, the answer's end among them."""
        return (
            self._end
            if self._matcher.is_stopped() and not self._matcher.is_error()
            else self._matcher.compute_ff_tokens()
        )

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
