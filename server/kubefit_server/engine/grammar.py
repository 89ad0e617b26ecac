"""Keeps an answer within a grammar, by asking llguidance which tokens may come next."""

import mmap
import os
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

import numpy as np
from llguidance import LLMatcher, LLParserLimits
from numpy.typing import NDArray

from kubefit_core.llama.vocabulary import Vocabulary

# It is read twice for each mask. psutil opens it each time, which takes longer than most masks do.
_MEMORY_STATISTICS = os.open("/proc/self/statm", os.O_RDONLY)


class GrammarError(Exception):
    """The grammar has gone past one of llguidance's limits on complexity."""


def _resident_bytes() -> int:
    return int(os.pread(_MEMORY_STATISTICS, 128, 0).split()[1]) * mmap.PAGESIZE


def _unpacked(bitmask: bytes, count: int) -> NDArray[np.bool_]:
    packed = np.frombuffer(bitmask, np.uint8)
    return np.unpackbits(packed, count=count, bitorder="little").view(bool)


@cache
def blank_tokens(vocabulary: Vocabulary) -> NDArray[np.intp]:
    """Returns the tokens that are nothing but white space."""
    matcher = LLMatcher(vocabulary.for_grammars, r"start: /[ \t\r\n]+/", log_level=0)
    return np.flatnonzero(_unpacked(matcher.compute_bitmask(), vocabulary.size))


def prepare_tables(vocabulary: Vocabulary) -> None:
    """Builds what the first grammar would need, which takes a second for a large vocabulary.

    llguidance holds the interpreter's lock for most of that, so no thread could do it unnoticed.
    """
    with suppress(ValueError):  # a vocabulary that it refuses fails only the requests that need it
        blank_tokens(vocabulary)


class GrammarMatcher:
    def __init__(self, grammar: str, vocabulary: Vocabulary, answer: Iterable[int]) -> None:
        tokenizer = vocabulary.for_grammars
        self._end_of_answer = vocabulary.ends[:1]
        before = _resident_bytes()
        limits = LLParserLimits(verbose_errors=False)
        self._matcher = LLMatcher(tokenizer, grammar, log_level=0, limits=limits)
        self._matcher.consume_tokens(list(answer))
        self._mask: bytes | None = None
        self.bytes: int = _resident_bytes() - before
        """How much the process has grown in llguidance, which does not tell its tables' size."""

    def compute_mask(self) -> bytes:
        """Returns a bit for each token, set if it may come next. It is kept until `accept`."""
        if self._mask is None:
            before = _resident_bytes()
            self._mask = self._matcher.compute_bitmask()
            self.bytes += _resident_bytes() - before
        return self._mask

    def allows(self, token: int) -> bool:
        return bool(self._checked_mask()[token // 8] >> token % 8 & 1)

    def allowed(self, count: int) -> NDArray[np.bool_]:
        """Says for each of `count` tokens whether it may come next."""
        return _unpacked(self._checked_mask(), count)

    def forced(self) -> list[int]:
        """Returns the tokens that must come next, which may be the one that ends the answer."""
        if self._matcher.is_stopped() and not self._matcher.is_error():
            return self._end_of_answer
        return self._matcher.compute_ff_tokens()

    def accept(self, token: int) -> None:
        self._matcher.consume_token(token)
        self._mask = None

    def _checked_mask(self) -> bytes:
        mask = self.compute_mask()
        if self._matcher.is_error():
            raise GrammarError(self._matcher.get_error().partition("\n")[0])
        return mask
