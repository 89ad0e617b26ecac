"""The memory for requests in hand, shared so that no one can use it up.

A namespace never has more than is left for the others, and a model never more than is left for its
namespace. So one namespace gets half at most, and one model a quarter. The last of each
share is for light requests and keys (`admission`).
"""

from collections import Counter

from kubefit_core.http.admission import must_leave
from kubefit_core.http.errors import ApiError
from kubefit_core.units import KIB, MIB

REQUEST_BYTES = 128 * KIB
"""A request takes this beside its body: two connections, and their buffers if it is read slowly."""
_RESERVE = 1 / 32  # of the budget, which is room for some tens of small requests


def no_room_for(target: str) -> ApiError:
    message = f"The gateway has no room for more requests to {target}. Try again shortly."
    return ApiError(429, "queue_full", message)


class NamespaceBudget:
    """Counts the bytes that requests hold, in all and for each namespace and each of its keys."""

    def __init__(self, size: int = 256 * MIB) -> None:
        self.size, self.used = size, 0
        self.unassigned: Counter[str] = Counter()
        """For each namespace, what those requests hold whose model is not known yet."""
        self._by_namespace: Counter[str] = Counter()
        self._by_key: Counter[tuple[str, bytes]] = Counter()

    def room(self, namespace: str) -> int:
        """Returns how much more the namespace could take."""
        return (self.size - self.used - self._by_namespace[namespace]) // 2

    def room_for(self, namespace: str, caller: bytes, body_bytes: int) -> float:
        """Returns the namespace's room, less what such a request must leave for lighter ones."""
        key = self._by_key[namespace, caller] + body_bytes
        return self.room(namespace) - must_leave(self.size * _RESERVE, request=body_bytes, key=key)

    def take(self, namespace: str, count: int, caller: bytes = b"", body_bytes: int = 0) -> None:
        if count > self.room_for(namespace, caller, body_bytes):
            raise no_room_for(f"the namespace {namespace}")
        self.give_back(namespace, -count, caller)

    def give_back(self, namespace: str, count: int, caller: bytes = b"") -> None:
        self.used -= count
        self._by_namespace[namespace] -= count
        self._by_key[namespace, caller] -= count
        if not self._by_key[namespace, caller]:  # clients choose these, so none may stay behind
            del self._by_key[namespace, caller]
        if not self._by_namespace[namespace]:
            del self._by_namespace[namespace]
