"""The front's planned memory, lent to requests for their bodies, prompts and answers."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from kubefit_core.units import format_bytes
from kubefit_server.errors import ApiError

# New requests stop short of the whole, so that answers under way have room to grow.
_SHARE_FOR_NEW = 0.75


@dataclass(slots=True)
class Budget:
    size: int
    used: int = 0


@dataclass(slots=True)
class Ticket:
    """All that one request holds, and how it went. It is closed however the request ends."""

    budget: Budget
    held: int = 0
    body: bytearray = field(default_factory=bytearray)
    on_close: list[Callable[[], None]] = field(default_factory=list)

    id: str = field(default_factory=lambda: secrets.token_hex(12))
    arrived: float = field(default_factory=time.monotonic)
    started_at: float | None = None
    first_token_at: float | None = None
    choices: int = 0
    prompt_tokens: int = 0
    cached_tokens: int = 0
    generated_tokens: int = 0
    status: int | None = None
    answered: bool = False
    outcome: str = "ok"
    error: str | None = None

    def fail(self, error: ApiError) -> None:
        self.outcome, self.error = error.outcome, error.code

    def take(self, count: int, *, under_way: bool = False) -> None:
        limit = self.budget.size * (1 if under_way else _SHARE_FOR_NEW)
        if self.held + count > limit:
            raise ApiError(
                413,
                "request_too_large",
                f"This request and its answer need more than the {format_bytes(limit)} that the "
                "server has for them. Stream it, or ask for less at once.",
            )
        if self.budget.used + count > limit:
            raise ApiError(429, "queue_full", "The queue has no memory left. Try again shortly.")
        self.held += count
        self.budget.used += count

    def give_back(self, count: int) -> None:
        self.held -= count
        self.budget.used -= count

    def close(self) -> None:
        while self.on_close:
            self.on_close.pop()()
        self.give_back(self.held)
