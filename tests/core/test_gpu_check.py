"""The parts of `make gpu-check` that need no GPU."""

import threading

import pytest

from dev import tiny
from dev.gpu_check import checks, nvml


@pytest.mark.slow
@pytest.mark.parametrize("family", ["sliding-window", "encoder"])
def test_a_server_under_its_worst_load_keeps_the_planned_buffers(family, tmp_path):
    findings = list(
        checks.accuracy(tiny.make(family, tmp_path), context=512, placement="cpu", cpu=1)
    )
    assert [text for passed, text in findings if not passed] == []
    assert len(findings) == 5


def test_nvmls_peak_is_counted_from_the_start_and_kept(monkeypatch):
    readings, seen = [100, 900, 400], threading.Event()

    def memory():
        if len(readings) == 1:
            seen.set()
        return [(readings.pop(0) if len(readings) > 1 else readings[0], 1000), (5, 1000)]

    monkeypatch.setattr(nvml, "memory", memory)
    with nvml.growth() as peaks:
        assert seen.wait(60)
    assert peaks == [800, 0]
