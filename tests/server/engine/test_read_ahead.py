import pytest

from dev.serving import eventually
from kubefit_core import gguf_header
from kubefit_core.units import KIB, MIB
from kubefit_server.engine import read_ahead
from kubefit_server.engine.read_ahead import TensorOrder, reading_ahead


@pytest.mark.parametrize(
    ("position", "blocks"),
    [
        (0, []),  # in the header
        (4 * MIB - 100, [2, 3, 5, 6, 1, 4]),  # the C library seeks to just before a tensor
        (12 * MIB, [6, 1, 4]),
        (14 * MIB, []),
    ],
)
def test_the_rest_of_a_tensor_comes_first_and_then_the_others_by_falling_size(position, blocks):
    order = TensorOrder([10 * MIB, 2 * MIB, 4 * MIB, 8 * MIB], 14 * MIB)
    assert list(order.blocks_after(position)) == blocks


def test_it_follows_a_reader_and_stays_within_its_window(dense, monkeypatch):
    read, real_read = [], read_ahead._read
    monkeypatch.setattr(read_ahead, "_BLOCK_BYTES", KIB)
    monkeypatch.setattr(read_ahead, "_WINDOW_BYTES", 3 * KIB)
    monkeypatch.setattr(read_ahead, "_is_cached", lambda path: False)
    monkeypatch.setattr(read_ahead, "_read", lambda *what: (real_read(*what), read.append(what)))
    start = dense.stat().st_size - gguf_header.read(dense).data_bytes
    with reading_ahead([str(dense)]), dense.open("rb", buffering=0) as file:
        file.seek(start)
        eventually(lambda: len(read) == 3)
    assert sorted(read) == [(dense.resolve(), start // KIB + n) for n in range(3)]
