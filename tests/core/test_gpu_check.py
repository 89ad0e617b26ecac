"""The parts of `make gpu-check` that need no GPU."""

import pytest

from dev import tiny
from dev.gpu_check import checks


@pytest.mark.slow
@pytest.mark.parametrize("family", ["sliding-window", "encoder"])
def test_a_server_under_its_worst_load_keeps_the_planned_buffers(family, tmp_path):
    findings = list(
        checks.accuracy(tiny.make(family, tmp_path), context=512, placement="cpu", cpu=1)
    )
    assert [text for passed, text in findings if not passed] == []
    assert len(findings) == 4
