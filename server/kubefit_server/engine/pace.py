"""What a step costs on this hardware, learnt as the engine runs: a part that is fixed, for reading
the weights, and a part for each token."""

# While answers are streaming, a step takes about this long at most, prompts included.
_LONGEST_GAP_SECONDS = 0.2
# Smaller batches use the hardware poorly, so their time says little of a token's cost.
_EFFICIENT_TOKENS = 64
_WEIGHT = 0.1


class Pace:
    def __init__(self, token_seconds: float) -> None:
        self._per_token = token_seconds
        self._fixed = 0.0

    def record(self, tokens: int, seconds: float) -> None:
        if tokens >= _EFFICIENT_TOKENS:
            self._per_token += 2 * _WEIGHT * (seconds / tokens - self._per_token)
        else:
            self._fixed += _WEIGHT * (max(0, seconds - tokens * self._per_token) - self._fixed)

    @property
    def prompt_tokens(self) -> int:
        """How many may join a step that answers are waiting on."""
        return max(_EFFICIENT_TOKENS, int(_LONGEST_GAP_SECONDS / self._per_token))

    def break_even(self, running: int) -> float:
        """How likely a guessed token must be to pay for its place in a step."""
        # Unlike a prompt's token, it needs logits too, which adds up to a third.
        cost = 4 / 3 * self._per_token
        return cost / (self._fixed / running + self._per_token)
