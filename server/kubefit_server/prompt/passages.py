"""Remembers the tokens of recent passages, since each request of a chat repeats the last one.

llama.cpp cuts a text at its special tokens and tokenizes each part alone, so a cut made before
one of them changes nothing. Passages are remembered for one cache scope only: a quicker reply would
tell a caller that someone else has sent the same text.
"""

import hashlib
import re
from array import array
from collections import OrderedDict

from kubefit_core.llama.vocabulary import Vocabulary
from kubefit_core.units import MIB

_SHORTEST = 1024  # characters; each call of the tokenizer looks for every special token
_MOST_BYTES = 4 * MIB  # out of the process's limit for one prompt
_ENTRY_BYTES = 256


def _cut_markers(vocabulary: Vocabulary, template: str) -> list[str]:
    """Returns the template's control tokens that are matched whatever stands around them."""
    specials = vocabulary.specials
    if any(map(vocabulary.swallows_space, specials.values())):
        return []
    inner = {letter for text in specials for letter in text[1:]}
    used = [t for t, token in specials.items() if t in template and vocabulary.is_control(token)]

    def overlapped(marker: str) -> bool:
        """A token that starts inside the marker, and is no shorter, would be matched first."""
        tails = tuple(marker[start:] for start in range(1, len(marker)))
        return any(len(text) >= len(marker) and text.startswith(tails) for text in specials)

    return [text for text in used if text and text[0] not in inner and not overlapped(text)]


class PassageCache:
    """Tokenizes a text passage by passage, and forgets the least recently used passages."""

    def __init__(self, vocabulary: Vocabulary, template: str) -> None:
        self._vocabulary = vocabulary
        markers = _cut_markers(vocabulary, template)
        self._marker = re.compile("|".join(map(re.escape, markers)) or "(?!)")
        self._known: OrderedDict[bytes, array[int]] = OrderedDict()
        self._bytes = 0

    def tokenize(self, text: str, scope: bytes = b"") -> "array[int]":
        """Tokenizes the text. Control tokens in it count as such."""
        tokens, start = array("i"), 0
        while cut := self._marker.search(text, start + _SHORTEST):
            tokens += self._passage(text[start : cut.start()], scope)
            start = cut.start()
        return tokens + self._passage(text[start:], scope)

    def _passage(self, text: str, scope: bytes) -> "array[int]":
        if len(text) < _SHORTEST:
            return self._vocabulary.tokenize(text, control=True)
        key = hashlib.sha256(scope + text.encode()).digest()
        if key in self._known:
            self._known.move_to_end(key)
            return self._known[key]
        tokens = self._known[key] = self._vocabulary.tokenize(text, control=True)
        self._bytes += _ENTRY_BYTES + 4 * len(tokens)
        while self._bytes > _MOST_BYTES:
            self._bytes -= _ENTRY_BYTES + 4 * len(self._known.popitem(last=False)[1])
        return tokens
