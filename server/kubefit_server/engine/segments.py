"""A prompt as the engine takes it: a list of segments, and the key under which it is cached.

Three things are easily confused here, because they coincide for text:

- A *cell* is one place in the KV cache. The scheduler and the prefix cache count cells.
- A cell's *id* says what it holds. Two prompts share a prefix for as long as their ids are equal.
- A *position* is what the model's position encoding sees. llama.cpp addresses its cache by it.

A segment gives the ids of its cells and says how many positions they span. So a kind of segment
that is not text, such as an image, needs a class here and no change to the cache.
"""

from array import array
from bisect import bisect_right
from collections.abc import Iterable

from msgspec import Struct

_ID_BYTES = 4


class TextSegment(Struct, array_like=True, gc=False):
    """Tokens, each of which takes one cell and one position."""

    cell_ids: bytes
    """The tokens' ids, as int32."""

    @property
    def cells(self) -> int:
        return len(self.cell_ids) // _ID_BYTES

    @property
    def positions(self) -> int:
        return self.cells


class CacheKey(Struct, frozen=True, array_like=True, gc=False):
    """All that must be equal, beside their cells' ids, for two prompts to share the cache."""

    owner: bytes = b""
    """A digest of the request's API key and its `cache_salt`."""


class Prompt(Struct, array_like=True, gc=False):
    segments: list[TextSegment]
    cache_key: CacheKey = CacheKey()

    @property
    def cells(self) -> int:
        return sum(segment.cells for segment in self.segments)

    def cell_ids(self) -> "array[int]":
        return array("i", b"".join(segment.cell_ids for segment in self.segments))


class Positions:
    """Finds the position of a cell in a prompt, or in the answer that follows the prompt."""

    def __init__(self, segments: Iterable[TextSegment] = ()) -> None:
        # Where each segment starts, and last of all where the answer does.
        self._first_cells, self._first_positions = [0], [0]
        for segment in segments:
            self._first_cells.append(self._first_cells[-1] + segment.cells)
            self._first_positions.append(self._first_positions[-1] + segment.positions)

    def of(self, cell: int) -> int:
        """`cell` must lie in text, or be the first of its segment."""
        index = bisect_right(self._first_cells, cell) - 1
        return self._first_positions[index] + cell - self._first_cells[index]
