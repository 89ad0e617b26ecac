"""The cache counts cells, and llama.cpp is given positions."""

from array import array
from types import SimpleNamespace
from unittest.mock import Mock

from kubefit_server.engine.kv.prefix_cache import PrefixCache
from kubefit_server.engine.scheduler import Scheduler
from kubefit_server.engine.segments import Positions, Prompt, TextSegment
from kubefit_server.engine.sequence import Sequence


def text(*tokens):
    return TextSegment(array("i", tokens).tobytes())


def test_the_segments_of_a_text_prompt_are_joined_and_positions_equal_cells():
    prompt = Prompt([text(5, 6), text(), text(7)])
    assert (prompt.cells, list(prompt.cell_ids())) == (3, [5, 6, 7])
    assert [Positions(prompt.segments).of(cell) for cell in range(6)] == [0, 1, 2, 3, 4, 5]


def test_a_prefix_is_shared_by_position_after_a_segment_with_fewer_positions_than_cells():
    positions = Positions([text(1, 2), SimpleNamespace(cells=100, positions=10), text(*range(20))])
    assert [positions.of(cell) for cell in (1, 2, 102, 122, 130)] == [1, 2, 12, 32, 40]

    memory = Mock()
    scheduler = Scheduler(PrefixCache(1000, 4, memory), concurrency=4, micro_batch=512)
    for id in range(2):
        tokens = array("i", [1, 2, *[-7] * 100, *[3] * 10, *[10 + id] * 10])
        scheduler.add(Sequence(id, tokens, len(tokens), 1, positions=positions))
        step = scheduler.schedule()
    assert list(step.admitted.values()) == [112]
    memory.share.assert_called_once_with(0, 1, 22)
