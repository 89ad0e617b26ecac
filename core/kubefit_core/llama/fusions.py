"""How the CUDA backend's fused kernels change a graph's compute buffer.

A fused kernel reads its inputs while it writes its output, so the backend's `graph_optimize` tells
the allocator to keep them apart, and in one case reorders nodes. This follows that function for the
fusions that language models reach, except those of NVFP4's scales. `make test-cuda` compares the
outcome with the backend's.
"""

from collections.abc import Iterator

from kubefit_core.llama import cuda
from kubefit_core.llama.cuda import MUL_MAT, MUL_MAT_ID
from kubefit_core.llama.structs import Tensor
from kubefit_core.memory.dry_run import TURING

Dependency = tuple[int, int]
"""A tensor, and the node until which it must be kept."""

_GLU, _MUL, _ADD, _VIEW, _RESHAPE = cuda.ops("GLU MUL ADD VIEW RESHAPE")
_SOFT_MAX, _UNARY, _SQRT, _SCALE = cuda.ops("SOFT_MAX UNARY SQRT SCALE")
_ROUTED_FFN, _DENSE_FFN = [MUL_MAT_ID, MUL_MAT_ID, _GLU], [MUL_MAT, MUL_MAT, _GLU]
_TOP_K = cuda.ops("ARGSORT VIEW GET_ROWS")
_NORMALIZE = cuda.ops("RESHAPE SUM_ROWS CLAMP DIV RESHAPE")
# The parts of a router after its first node, in order, and whether each must be there.
_ROUTER = (
    ([_SQRT], False),
    ([_RESHAPE], True),
    ([_ADD], False),
    (_TOP_K, True),
    (_NORMALIZE, False),
    ([_SCALE], False),
)

_FUSED_TYPES = {b"q4_K", b"q5_K", b"q6_K", b"q8_0", b"iq4_xs", b"nvfp4"}
_TILE_ROWS = 128
_MOST_SUMMED_EXPERTS = 15
_ROUTED_EXPERT_COUNTS = {*(1 << power for power in range(10)), 288, 384, 576}


class Graph:
    """A compute graph. Each private method that yields dependencies follows one fusion."""

    def __init__(self, nodes: list[int], generation: int) -> None:
        self.nodes = nodes
        """Their addresses, in the order of computing."""
        self.ops = [Tensor.from_address(node).op for node in nodes]
        self._generation = generation

    def fuse(self) -> Iterator[Dependency]:
        """Reorders `nodes` as the backend would, and yields what its fusions keep."""
        for index, op in enumerate(self.ops):
            if op == MUL_MAT_ID:
                yield from self._shared_expert(index)
        for index, op in enumerate(self.ops):
            if op == _GLU:
                yield from self._gate_with_up(index)
            elif op == _MUL:
                yield from self._sum_over_experts(index)
            elif op in (_SOFT_MAX, _UNARY):
                yield from self._router(index)

    def _shared_expert(self, routed: int) -> Iterator[Dependency]:
        """A shared expert of the same shape as the routed ones is computed along with them."""
        if not self._has(routed, _ROUTED_FFN):
            return
        up = self._node(routed + 2).source(1)
        weights, rows = up.source(0), up.source(1)
        if not cuda.is_quantized(weights.type) or rows.op != _RESHAPE:
            return
        for shared in range(routed + 3, len(self.nodes)):
            if self._has(shared, _ROUTED_FFN[:2]):  # the next layer
                return
            if not self._has(shared, _DENSE_FFN):
                continue
            other = self._node(shared + 2).source(1)
            alike = (other.source(0).type, other.source(0).ne[:2]) == (weights.type, weights.ne[:2])
            if alike and other.src[1] == rows.src[0]:
                for column in (self.nodes, self.ops):
                    moved, passed = column[shared : shared + 3], column[routed + 3 : shared]
                    column[routed + 3 : shared + 3] = moved + passed
                yield from ((tensor, self.nodes[routed + 5]) for tensor in up.src[1:3])
                return

    def _gate_with_up(self, index: int) -> Iterator[Dependency]:
        """A feed-forward block's gate and up products are computed with their activation."""
        glu, first = self._node(index), index - 2
        if self._generation < TURING or set(glu.src[:2]) != set(self.nodes[first:index]):
            return
        if self._has(first, _DENSE_FFN) or self._has(first, _ROUTED_FFN):
            gate, up = glu.source(0).source(0), glu.source(1).source(0)
            fusable = cuda.type_name(up.type) in _FUSED_TYPES and up.ne[1] % _TILE_ROWS == 0
            if fusable and gate.type == up.type:
                yield from self._all_kept(first, index)

    def _sum_over_experts(self, index: int) -> Iterator[Dependency]:
        """Each expert's output is weighted; a view of each part follows, and then their sums."""
        weighted = self._node(index)
        experts = weighted.ne[1]
        if weighted.source(1).ne[0] != 1 or not 2 <= experts <= _MOST_SUMMED_EXPERTS:
            return
        last = index + 2 * experts - 1
        if last < len(self.nodes) and self.ops[index + 1] == _VIEW and self.ops[last] == _ADD:
            outputs, weights = weighted.src[:2]
            kept = [outputs, weights]
            if outputs == self.nodes[index - 1] and self.ops[index - 1] == _MUL:
                scaled = self._node(index - 1)
                if scaled.source(1).ne[:] == weighted.source(1).ne[:]:  # a scale for each expert
                    kept = [*scaled.src[:2], weights]
            yield from ((tensor, self.nodes[last]) for tensor in kept)

    def _router(self, first: int) -> Iterator[Dependency]:
        """One kernel goes from the router's logits to the chosen experts and their weights."""
        end = first + 1
        for part, needed in _ROUTER:
            if self._has(end, part):
                end += len(part)
            elif needed:
                return
        if end < len(self.nodes) and self._node(first).ne[0] in _ROUTED_EXPERT_COUNTS:
            yield from self._all_kept(first, end)

    def _all_kept(self, first: int, until: int) -> Iterator[Dependency]:
        """Keeps a run of nodes, and all that they read, until the node after them."""
        for index in range(first, until):
            for tensor in filter(None, (self.nodes[index], *self._node(index).src)):
                yield tensor, self.nodes[until]

    def _has(self, index: int, ops: list[int]) -> bool:
        """Whether the nodes from `index` on have those operations."""
        return self.ops[index : index + len(ops)] == ops

    def _node(self, index: int) -> Tensor:
        return Tensor.from_address(self.nodes[index])
