"""The one rule by which the server and the gateway keep room for light users.

Memory and places in the queue are given out as they are asked for, so a burst of large requests, or
one key's flood of small ones, could take them all. So the last part of each, its *reserve*, is
not for everyone: the more that a request and its key hold, the more of it they must leave free.

Half of the reserve is kept from heavy requests and half from heavy keys. A small request is then
admitted behind large ones, even of its own key, and another key is admitted behind any flood.
"""

# A request leaves room for this many more of its size, so a burst of middling ones leaves some too.
_MULTIPLE = 8


def must_leave(reserve: float, *, request: int, key: int) -> float:
    """Returns how much must stay free, given what the request and its key hold or ask for."""
    return min(_MULTIPLE * request, reserve / 2) + min(_MULTIPLE * key, reserve / 2)
