"""Guesses an answer's next tokens by finding its last few earlier in the text.

Guesses are checked by sampling at each of them as usual, so they change only how many tokens a
step yields. How often a guess would have been right is counted whether or not it was used, so
guessing stops where it does not pay and starts again where it does.
"""

from array import array
from collections.abc import Callable
from functools import lru_cache

_SHORTEST, _LONGER, _LONGEST = 3, 6, 16  # matches, in tokens
_SEARCHED_TOKENS = 1 << 15
_MOST_GUESSES = 31
_LEAST_CHANCE = 0.1
_WEIGHT = 1 / 64
_MOST_SCOPES = 256  # under 1 KiB each


class Odds:
    """For each length of match, how often it has gone on for one more token."""

    def __init__(self) -> None:
        self.by_length = [length / (length + 4) for length in range(_LONGEST + 1)]


def odds_by_scope() -> Callable[[bytes], Odds]:
    """Each cache scope has its own, or one caller's speed would show how another's answers run."""
    return lru_cache(_MOST_SCOPES)(lambda scope: Odds())


class Drafter:
    def __init__(self, tokens: "array[int]", odds: Odds) -> None:
        self._tokens = tokens
        self._odds = odds.by_length
        self._text = bytearray(tokens)
        self._next = self._length = 0  # where the match goes on, and how long it is

    def follow(self) -> None:
        """To be called after each token is appended."""
        last = self._tokens[-1:]
        self._text += last
        if self._length:
            right = self._tokens[self._next] == last[0]
            self._odds[self._length] += _WEIGHT * (right - self._odds[self._length])
            if right:
                self._next, self._length = self._next + 1, min(self._length + 1, _LONGEST)
                return
        self._search()

    def chances(self, most: int) -> list[float]:
        """For each token that could be guessed, the chance that the guess holds that far."""
        chances, chance = [], 1.0
        for ahead in range(min(most, _MOST_GUESSES, len(self._tokens) - self._next)):
            chance *= self._odds[min(self._length + ahead, _LONGEST)]
            if chance < _LEAST_CHANCE:
                break
            chances.append(chance)
        return chances

    def draft(self, length: int) -> "array[int]":
        return self._tokens[self._next : self._next + length]

    def _search(self) -> None:
        tokens, length = self._tokens, 0
        if end := self._end_of(_SHORTEST, len(tokens) - 1):
            end = self._end_of(_LONGER, end) or end
            while length < min(_LONGEST, end) and tokens[end - 1 - length] == tokens[-1 - length]:
                length += 1
        self._next, self._length = end, length

    def _end_of(self, length: int, before: int) -> int:
        """Where the last `length` tokens last occurred, or 0."""
        start = 4 * max(0, before - _SEARCHED_TOKENS)
        found = self._text.rfind(self._text[-4 * length :], start, 4 * before)
        return 0 if found % 4 else found // 4 + length
