"""The front's planned memory, lent to requests for their bodies, prompts and answers."""

import secrets
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from kubefit_core.http.errors import ApiError
from kubefit_core.units import format_bytes

# New requests stop short of the whole, so that answers under way have room to grow.
_SHARE_FOR_NEW = 0.75


@dataclass(slots=True)
class Budget:
    size: int
    used: int = 0
    growing: set["Ticket"] = field(default_factory=set)


@dataclass(slots=True, eq=False)
class Ticket:
    """All that one request holds, and how it went. It is closed however the request ends."""

    budget: Budget
    held: int = 0
    caller: bytes = b""
    """Stands for the key that the request came with. Callers share no cached prompts."""
    body: bytearray = field(default_factory=bytearray)
    on_close: Callable[[], None] | None = None
    on_evict: Callable[[ApiError], None] | None = None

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

    def take(self, count: int) -> None:
        """For a request that has not begun to run. Raises if there is no room."""
        limit = self.budget.size * _SHARE_FOR_NEW
        if self.budget.used + count > limit:
            raise self._shortage(self.held + count, limit)
        self.give_back(-count)

    def grow(self, count: int) -> None:
        """For an answer under way. If there is no room, whichever holds the most is ended."""
        budget = self.budget
        self.give_back(-count)
        if self.on_evict:
            budget.growing.add(self)
        while budget.used > budget.size and budget.growing:
            max(budget.growing, key=lambda ticket: ticket.held).evict()

    def evict(self) -> None:
        assert self.on_evict
        self.on_evict(self._shortage(self.held, self.budget.size * _SHARE_FOR_NEW))
        self.close()

    def give_back(self, count: int) -> None:
        self.held -= count
        self.budget.used -= count

    def close(self) -> None:
        if self.on_close:
            self.on_close()
        self.on_close = self.on_evict = None
        self.budget.growing.discard(self)
        self.give_back(self.held)

    def _shortage(self, needed: int, limit: float) -> ApiError:
        if needed <= limit:
            return ApiError(429, "queue_full", "The queue has no memory left. Try again shortly.")
        return ApiError(
            413,
            "request_too_large",
            f"This request and its unread answer need more than the {format_bytes(limit)} that the "
            "server has for them. Ask for less at once, or read it as a stream.",
        )
