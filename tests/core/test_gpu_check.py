"""The parts of `make gpu-check` that need no GPU."""

import gguf
import numpy as np
import pytest

from dev import random_weights, tiny
from dev.gpu_check import memory
from dev.gpu_check.findings import at_most
from dev.gpu_check.plans import planned


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "concurrency"), [("sliding-window", 8), ("encoder", 8), ("dense", 64)]
)
def test_a_server_under_its_worst_load_keeps_to_its_plan(family, concurrency, tmp_path):
    fields = {"context": 512, "concurrency": concurrency, "placement": "cpu", "cpu": 1}
    findings = list(memory.under_worst_load(*planned(tiny.make(family, tmp_path), **fields)))
    assert [text for passed, text in findings if not passed] == []
    assert len(findings) == 3


def test_a_reading_of_zero_does_not_pass():
    assert [at_most("peak", read, 100).passed for read in (0, 1, 100, 101)] == [
        False,
        True,
        True,
        False,
    ]


@pytest.mark.parametrize("kind", ["Q8_0", "Q4_K", "Q6_K"])
def test_random_blocks_keep_activations_near_a_size_of_one(kind):
    kind = gguf.GGMLQuantizationType[kind]
    weights = gguf.dequantize(random_weights.random_blocks("ffn_up", (1024, 64, 2), kind), kind)
    assert weights.shape == (2, 64, 1024)
    assert weights.std() * np.sqrt(1024) == pytest.approx(1, abs=0.02)
    assert abs(weights.mean()) < weights.std() / 50
