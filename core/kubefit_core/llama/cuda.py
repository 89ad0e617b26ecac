"""The choices of ggml's CUDA backend that change its buffers, as functions of a graph's nodes.

Each names the function in `ggml-cuda` whose decision it follows. A `generation` is a compute
capability, as in `Kernels`. As in ggml, a tensor's `ne` has its dimensions, the innermost first.
"""

import itertools
from ctypes import addressof, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p

from kubefit_core.llama.library import function
from kubefit_core.llama.structs import Tensor
from kubefit_core.memory.dry_run import TURING
from kubefit_core.units import round_up

ALIGNMENT = 128
ROW_PADDING = 512
_OFFLOAD_BATCH = 32

byte_count = function("ggml_nbytes", c_size_t, c_void_p)
is_quantized = function("ggml_is_quantized", c_bool, c_int)
type_name = function("ggml_type_name", c_char_p, c_int)
_row_size = function("ggml_row_size", c_size_t, c_int, c_int64)
_op_name = function("ggml_op_name", c_char_p, c_int)


def ops(names: str) -> list[int]:
    """Returns the numbers of the operations with those names, which are separated by spaces."""
    return [
        next(op for op in itertools.count() if _op_name(op) == name.encode())
        for name in names.split()
    ]


ATTENTION, MUL_MAT, MUL_MAT_ID, SSM_SCAN = ops("FLASH_ATTN_EXT MUL_MAT MUL_MAT_ID SSM_SCAN")
_GET_ROWS, _ROPE, _SSM_CONV = ops("GET_ROWS ROPE SSM_CONV")
CHECKED_OPS = frozenset((ATTENTION, MUL_MAT, MUL_MAT_ID, SSM_SCAN, _SSM_CONV))

# Head size of K: that of V, and the multiple that query heads must be of K's (None: any at all).
_HEADS: dict[int, tuple[int, int | None]] = {
    **{size: (size, None) for size in (40, 64, 72, 80, 96, 112, 128, 256)},
    192: (128, 8),
    320: (256, 32),
    512: (512, 1),
    576: (512, 1),
}


def supports(node: Tensor, generation: int) -> bool:
    """`device_supports_op`, for `CHECKED_OPS`. Language models use no other op that it refuses."""
    if node.op == ATTENTION:
        return _has_flash_attention(node, generation)
    first = node.source(0)
    if node.op == _SSM_CONV:
        return bool(first.ne[1] % 128 == 0)
    if node.op == SSM_SCAN:
        state, head, heads, _ = first.ne
        if node.source(3).ne[0] == 1:
            return state in (64, 96, 128, 256) and head % 16 == 0
        return bool(state == 16 and head == 1 and heads % 128 == 0)
    return not type_name(first.type).startswith(b"tq")


def _has_flash_attention(node: Tensor, generation: int) -> bool:
    """`get_best_fattn_kernel`: whether any kernel takes these heads on this card."""
    query, key, value = map(node.source, range(3))
    value_size, multiple = _HEADS.get(key.ne[0], (None, None))
    if value.ne[0] != value_size:
        return False
    by_rows = bool(node.src[5])  # attention over chosen rows of the cache
    if multiple:
        ratio = query.ne[2] // key.ne[2]
        cells = node.source(5).ne[0] if by_rows else key.ne[1]
        alibi, mask = node.op_params[1], node.src[3]
        if ratio < 2 or ratio % multiple or cells % 256 or alibi or not mask:
            return False
    return not by_rows or (generation >= TURING and key.ne[0] not in (40, 72))


def allocation(tensor: Tensor) -> int:
    """`buffer_type_get_alloc_size`: padded rows, and f16 copies of what attention reads."""
    size: int = byte_count(addressof(tensor))
    if tensor.op == ATTENTION:
        key, value = tensor.source(1), tensor.source(2)
        within_key = value.view_src == tensor.src[1] or (
            value.view_src and (value.view_src, value.view_offs) == (key.view_src, key.view_offs)
        )
        for source in (key,) if within_key else (key, value):
            if type_name(source.type) != b"f16":
                size = round_up(size, ALIGNMENT) + 2 * source.elements
    # Most tensors are of type 0, which is f32, so testing for it first saves a foreign call.
    elif tensor.type and tensor.ne[0] % ROW_PADDING and is_quantized(tensor.type):
        size += _row_size(tensor.type, -tensor.ne[0] % ROW_PADDING)
    return size


def offloads(node: Tensor) -> bool:
    """`device_offload_op`: a large batch copies the CPU's weights over to run on the card."""
    if node.op == _GET_ROWS:
        return False
    _, rows, planes, volumes = node.ne
    batch = {MUL_MAT: rows, MUL_MAT_ID: planes, _ROPE: planes}.get(node.op, rows * planes * volumes)
    return bool(batch >= _OFFLOAD_BATCH)
