"""The memory for requests in hand, shared so that no one can use it up.

A namespace never has more than is left for the others, and a model never more than is left for its
namespace. So one namespace gets half at most, and one model a quarter.
"""

from collections import Counter

from kubefit_core.http.errors import ApiError
from kubefit_core.units import KIB, MIB

REQUEST_BYTES = 128 * KIB
"""A request takes this beside its body: two connections, and their buffers if it is read slowly."""


def no_room_for(target: str) -> ApiError:
    message = f"The gateway has no room for more requests to {target}. Try again shortly."
    return ApiError(429, "queue_full", message)


class NamespaceBudget:
    """Counts the bytes that requests hold, in all and for each namespace."""

    def __init__(self, size: int = 256 * MIB) -> None:
        self.size, self.used = size, 0
        self._by_namespace: Counter[str] = Counter()

    def room(self, namespace: str) -> int:
        """Returns how much more the namespace could take."""
        return (self.size - self.used - self._by_namespace[namespace]) // 2

    def take(self, namespace: str, count: int) -> None:
        if count > self.room(namespace):
            raise no_room_for(f"the namespace {namespace}")
        self.give_back(namespace, -count)

    def give_back(self, namespace: str, count: int) -> None:
        self.used -= count
        self._by_namespace[namespace] -= count
