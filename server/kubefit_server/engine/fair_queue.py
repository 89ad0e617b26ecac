"""A queue that is fair between API keys, and between the requests of one key.

The next sequence to serve belongs to the key with the fewest sequences running, and among that
key's requests to the one with the fewest running. Equals take it in rotation. So neither a request
with many sequences nor a key with many requests holds up the others, and single requests from one
key are served in order of arrival.
"""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Iterable, Iterator
from itertools import chain
from typing import Generic, Protocol, TypeVar

from kubefit_server.engine.messages import Origin


class Queued(Hashable, Protocol):
    @property
    def origin(self) -> Origin: ...


Item = TypeVar("Item", bound=Queued)
Name = TypeVar("Name")


def _least_served(names: Iterable[Name], running: Counter[Name]) -> Name:
    """Stops at the first that has nothing running, so a long queue costs no more than a short."""
    seen = []
    for name in names:
        if not running[name]:
            return name
        seen.append(name)
    return min(seen, key=running.__getitem__)


def _count_down(running: Counter[Name], name: Name) -> None:
    running[name] -= 1
    if not running[name]:
        del running[name]


class FairQueue(Generic[Item]):
    def __init__(self) -> None:
        self._waiting: OrderedDict[bytes, OrderedDict[Origin, OrderedDict[Item, None]]]
        self._waiting = OrderedDict()
        self._running_by_caller: Counter[bytes] = Counter()
        self._running_by_request: Counter[Origin] = Counter()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def __iter__(self) -> Iterator[Item]:
        for requests in self._waiting.values():
            yield from chain.from_iterable(requests.values())

    def heads(self) -> Iterator[Item]:
        """Yields the first waiting item of each request."""
        for requests in self._waiting.values():
            for items in requests.values():
                yield next(iter(items))

    def first(self) -> Item:
        requests = self._waiting[_least_served(self._waiting, self._running_by_caller)]
        return next(iter(requests[_least_served(requests, self._running_by_request)]))

    def add(self, item: Item, *, at_front: bool = False) -> None:
        origin = item.origin
        requests = self._waiting.setdefault(origin.caller, OrderedDict())
        requests.setdefault(origin, OrderedDict())[item] = None
        if at_front:
            requests[origin].move_to_end(item, last=False)
            requests.move_to_end(origin, last=False)
            self._waiting.move_to_end(origin.caller, last=False)

    def remove(self, item: Item) -> None:
        origin = item.origin
        requests = self._waiting[origin.caller]
        del requests[origin][item]
        if not requests[origin]:
            del requests[origin]
        if not requests:
            del self._waiting[origin.caller]

    def start(self, item: Item) -> None:
        """Takes the item out, and counts it as running until `stop`."""
        origin = item.origin
        self._waiting.move_to_end(origin.caller)
        self._waiting[origin.caller].move_to_end(origin)
        self.remove(item)
        self._running_by_caller[origin.caller] += 1
        self._running_by_request[origin] += 1

    def stop(self, item: Item) -> None:
        _count_down(self._running_by_caller, item.origin.caller)
        _count_down(self._running_by_request, item.origin)

    def has_more_running(self, item: Item, other: Item) -> bool:
        """Compares their keys or, if they have one key, their requests."""
        ours, theirs = item.origin, other.origin
        if ours.caller == theirs.caller:
            return self._running_by_request[ours] > self._running_by_request[theirs]
        return self._running_by_caller[ours.caller] > self._running_by_caller[theirs.caller]

    def overserved(self, waiting: Item) -> Origin | None:
        """Names a request that should give up one running sequence so that `waiting` can run.

        It is the largest request of a key that has at least two more running than the key of
        `waiting`, or else a request of the same key that has two more than its request. A swap
        across a difference of one would only reverse it.
        """
        by_caller, by_request = self._running_by_caller, self._running_by_request
        caller, most = by_caller.most_common(1)[0]
        least = 1
        if most < by_caller[waiting.origin.caller] + 2:
            caller, least = waiting.origin.caller, by_request[waiting.origin] + 2
        # Of equal requests the newest gives way, and `max` keeps the first that it meets.
        requests = [
            request
            for request, count in reversed(by_request.items())
            if count >= least and request.caller == caller
        ]
        return max(requests, key=by_request.__getitem__, default=None)
