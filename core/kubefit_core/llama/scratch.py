"""What an operation takes from CUDA's scratch pool, which no buffer of llama.cpp's counts.

The pool grows at first use and never shrinks, so the largest operation decides its size. This
follows `ggml_cuda_mul_mat` and `ggml_cuda_should_use_mmq`, and rounds up where they are subtler.

From Turing on, the pool holds mostly quantized activations and partial results: tens of MiB, or
about 140 for Mamba-2 7B's scan. Volta converts whole weight matrices to f16. Maxwell converts them
to f32, which for Llama 3.2 3B's output matrix is 1,503 MiB.
"""

from kubefit_core.llama import cuda
from kubefit_core.llama.structs import Tensor
from kubefit_core.memory.dry_run import AMPERE, PASCAL, PASCAL_DP4A, TURING, VOLTA
from kubefit_core.units import MIB, round_up

_VOLTA_MMQ_COLUMNS = 64
_PRECISION_F32, _PRECISION_BF16 = 10, 15
_FLOATS = {b"f32": 4, b"f16": 2, b"bf16": 2}
_SCAN_CHUNK, _SHORTEST_CHUNKED_SCAN = 256, 129  # tokens
# Kernels divide their work among the multiprocessors, and add up the partial results afterwards.
# A node's labels do not give their number, so this is just above the RTX PRO 6000's 188.
_MOST_MULTIPROCESSORS = 192
_MOST_BLOCKS = 4  # of an attention kernel, on one multiprocessor
_BLOCK_QUERIES = 64
_LARGEST_HEAD_AT_MOST_BLOCKS = 256  # beyond it, shared memory allows fewer blocks
_PRODUCT_PARTIALS = 128 * 128 * 4  # one tile of floats

OPS = frozenset((cuda.ATTENTION, cuda.SSM_SCAN, cuda.MUL_MAT, cuda.MUL_MAT_ID))


def taken_by(node: Tensor, generation: int) -> int:
    """Returns the bytes of the pool that a node takes. Its operation must be among `OPS`."""
    if node.op == cuda.ATTENTION:
        taken = _attention(node, generation)
    elif node.op == cuda.SSM_SCAN:
        taken = _scan(node) if generation >= TURING else 0
    else:
        taken = _product(node, generation)
    return round_up(taken, 2 * MIB)  # the pool grows by this much at a time


def _attention(node: Tensor, generation: int) -> int:
    """`launch_fattn`: blocks that share a row of the output each write a partial result."""
    head = node.ne[0]
    per_block = _BLOCK_QUERIES * (min(head, _LARGEST_HEAD_AT_MOST_BLOCKS) + 4) * 4
    between_multiprocessors: int = _MOST_MULTIPROCESSORS * _MOST_BLOCKS * per_block
    if generation >= VOLTA and head not in (40, 72):
        return between_multiprocessors
    # The kernel for other cards has a copy of the whole output for each of a multiprocessor's
    # blocks, and takes a few more where that fills its last wave of blocks.
    copy = 4 * node.elements + 8 * (node.elements // head)
    return int(max(between_multiprocessors, 2 * _MOST_BLOCKS * copy))


def _scan(node: Tensor) -> int:
    """`ssm_scan_ssd_f32_cuda`: Mamba-2 turns a long run into products of chunks.

    Each sequence has its own buffers, so the most are taken when the micro-batch is divided among
    as many sequences as leaves each run long enough.
    """
    state, head, heads, _ = node.source(0).ne
    _, _, run, sequences = node.source(1).ne
    if node.source(3).ne[0] != 1:  # Mamba-1
        return 0
    tokens, groups = run * sequences, node.source(4).ne[1]
    per_head = 2 * head + 2 * state + 4 * state + 2 * _SCAN_CHUNK
    per_sequence = _SCAN_CHUNK * (heads * per_head + 4 * _SCAN_CHUNK * groups)
    return int(min(sequences, tokens // _SHORTEST_CHUNKED_SCAN) * per_sequence + 8 * tokens * heads)


def _product(node: Tensor, generation: int) -> int:
    """`ggml_cuda_mul_mat`: either the activations are quantized, or the weights are widened."""
    weights = node.source(0)
    kind, routed = cuda.type_name(weights.type), node.op == cuda.MUL_MAT_ID
    columns = node.elements // max(node.ne[0], 1)
    if kind not in _FLOATS and _stays_quantized(kind, columns, routed, generation):
        as_q8_1 = columns * round_up(weights.ne[0], cuda.ROW_PADDING) * 36 // 32
        return int(as_q8_1 + _MOST_MULTIPROCESSORS * _PRODUCT_PARTIALS)

    width = _compute_width(kind, node.op_params[0], generation)
    converted = 0
    if _FLOATS.get(kind) != width:
        converted = width * (weights.ne[0] * weights.ne[1] if routed else weights.elements)
        if kind in _FLOATS:
            converted = min(converted, 512 * MIB)  # 16-bit weights are widened this much at a time
    activations = columns * weights.ne[0] + node.elements
    # Inputs and outputs are copied at 16 bits, and routed ones also sorted by expert.
    copied_bytes = 2 if width == 2 else 0
    return int(converted + activations * (6 if routed else copied_bytes))


def _stays_quantized(kind: bytes, columns: int, routed: bool, generation: int) -> bool:
    """`ggml_cuda_should_use_mmq`: whether a kernel multiplies the weights as they are."""
    if columns <= 8:  # the kernels for vectors read quantized weights as they are
        return True
    if kind in (b"iq1_m", b"f8_e4m3"):
        return False
    if generation == VOLTA:
        return routed or columns < _VOLTA_MMQ_COLUMNS
    return generation >= PASCAL_DP4A or (routed and generation == PASCAL)


def _compute_width(kind: bytes, precision: int, generation: int) -> int:
    """Returns the bytes in each number that cuBLAS is given."""
    if kind == b"f32" or precision == _PRECISION_F32:
        return 4
    if kind == b"bf16" or precision == _PRECISION_BF16:
        return 2 if generation >= AMPERE else 4
    return 2 if generation == PASCAL or generation >= VOLTA else 4
