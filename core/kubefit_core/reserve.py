"""Host memory that llama.cpp's breakdown leaves out."""

from kubefit_core.plan import Layout
from kubefit_core.units import MIB


def host_reserve(
    layout: Layout, *, vocabulary: int, header_bytes: int, embedding_length: int, gpus: int
) -> int:
    rows = layout.micro_batch * embedding_length if layout.task == "embed" else 0
    output = 4 * max(rows, layout.sequences * vocabulary)
    return 256 * MIB + 12 * header_bytes + output + gpus * 512 * MIB
