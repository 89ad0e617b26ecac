"""The memory for requests in hand, shared so that no one can use it up.

A namespace never has more than is left for the others, and a model never more than is left for its
namespace. So one namespace gets half at most, and one model a quarter.
"""

from collections import Counter

from kubefit_core.http.errors import ApiError
from kubefit_core.units import KIB, MIB

TOTAL_BYTES = 256 * MIB
REQUEST_BYTES = 128 * KIB
"""Beside its body: two connections, and their buffers if the client reads slowly."""


def full(what: str) -> ApiError:
    return ApiError(429, "queue_full", f"The gateway has no room for {what}. Try again shortly.")


class Budget:
    def __init__(self, size: int = TOTAL_BYTES) -> None:
        self.size, self.used = size, 0
        self._by_namespace: Counter[str] = Counter()

    def room(self, namespace: str) -> int:
        """How much more it could take."""
        return (self.size - self.used - self._by_namespace[namespace]) // 2

    def take(self, namespace: str, count: int) -> None:
        if count > self.room(namespace):
            raise full(f"more requests to the namespace {namespace}")
        self.give_back(namespace, -count)

    def give_back(self, namespace: str, count: int) -> None:
        self.used -= count
        self._by_namespace[namespace] -= count
        if not self._by_namespace[namespace]:
            del self._by_namespace[namespace]
