"""The memory that the plan sets aside for requests, and each request's lease on a part of it.

Bodies, prompts and unread answers all count against the one budget, so no load can take the pod
past its limit. A new request that does not fit is turned away, the heavy ones first (`admission`).
An answer under way cannot be, so if answers outgrow the budget, the request that holds the most is
ended. That is usually one whose client has stopped reading.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from kubefit_core.http.admission import must_leave
from kubefit_core.http.errors import ApiError
from kubefit_core.units import format_bytes

# New requests stop short of the whole, so that answers under way have room to grow.
_SHARE_FOR_NEW = 0.75
_RESERVE = 0.125  # light requests may take this share too, which is half of that room


@dataclass(slots=True)
class MemoryBudget:
    size: int
    set_aside: int = 0
    """The part of `size` that answers may not grow into, because parsing uses it."""
    used: int = 0
    evictable: set["MemoryLease"] = field(default_factory=set)
    """The leases of answers under way."""
    by_caller: Counter[bytes] = field(default_factory=Counter)


@dataclass(slots=True, eq=False)
class MemoryLease:
    """The bytes of the budget that one request holds."""

    budget: MemoryBudget
    caller: bytes = b""
    """A digest of the request's key. It must not change while anything is held."""
    held: int = 0
    on_evict: Callable[[ApiError], None] | None = None
    """Ends the request with this error, and frees what it holds."""

    def take(self, size: int, *, declared: int = 0) -> None:
        """Takes memory for a request that has not begun to run, or raises if there is no room.

        A body counts as heavy by its `declared` length, before all of it has come.
        """
        budget = self.budget
        free = budget.size * (_SHARE_FOR_NEW + _RESERVE) - budget.used - size
        request = max(self.held + size, declared)
        key = max(budget.by_caller[self.caller] + size, declared)
        if free < must_leave(budget.size * _RESERVE, request=request, key=key):
            raise self._no_room(self.held + size)
        self._add(size)

    def grow(self, size: int) -> None:
        """Takes memory for an answer under way, and evicts the largest leases to make room."""
        budget = self.budget
        self._add(size)
        if self.on_evict:
            budget.evictable.add(self)
        while budget.used > budget.size - budget.set_aside and budget.evictable:
            largest = max(budget.evictable, key=lambda lease: lease.held)
            assert largest.on_evict
            largest.on_evict(largest._no_room(largest.held))
            largest.close()

    def give_back(self, size: int) -> None:
        self._add(-size)

    def close(self) -> None:
        self.on_evict = None
        self.budget.evictable.discard(self)
        self.give_back(self.held)

    def _add(self, size: int) -> None:
        self.held += size
        self.budget.used += size
        self.budget.by_caller[self.caller] += size
        if not self.budget.by_caller[self.caller]:
            del self.budget.by_caller[self.caller]

    def _no_room(self, needed: int) -> ApiError:
        """Tells the client to try again only if the request would fit an idle server."""
        limit = self.budget.size * _SHARE_FOR_NEW
        if needed <= limit:
            return ApiError(429, "queue_full", "The queue has no memory left. Try again shortly.")
        return ApiError(
            413,
            "request_too_large",
            f"This request and its unread answer need more than the {format_bytes(limit)} that the "
            "server has for them. Ask for less at once, or read it as a stream.",
        )
