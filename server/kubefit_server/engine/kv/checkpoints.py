"""Where in a prompt a checkpoint is likely to be of use: where later prompts will leave it."""

from array import array
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

LEAST_GAIN = 16
"""A checkpoint costs a step and a copy, which fewer tokens than this do not repay."""
TAIL = 8
"""A template may write up to this much of an answer's opening differently once it is history."""
_CLOSING = 16  # the control tokens that close a prompt are within this many of its end
_QUESTION = 256  # what follows a document in the same message is usually shorter


class Mark(NamedTuple):
    position: int
    least_gain: int = LEAST_GAIN
    """It is passed over unless it is this far beyond the checkpoint before it."""


def in_prompt(
    tokens: "array[int]", tail: int, window: int, is_control: Callable[[int], bool]
) -> list[Mark]:
    """A next turn is expected to repeat all of the prompt but its last `tail` tokens."""
    return [
        Mark(_last_message(tokens, is_control), 4 * LEAST_GAIN),
        Mark(len(tokens) - _QUESTION, 2 * _QUESTION),
        Mark(len(tokens) - tail, max(LEAST_GAIN, window // 8)),  # a larger one is a longer copy
    ]


def _last_message(tokens: "array[int]", is_control: Callable[[int], bool]) -> int:
    """Where it begins, or 0. The tokens that end it and open the answer also came before it."""
    prompt = np.frombuffer(tokens, np.int32)
    places = [
        np.flatnonzero(prompt == token) for token in set(tokens[-_CLOSING:]) if is_control(token)
    ]
    return max((int(each[-2]) for each in places if len(each) > 1), default=0)
