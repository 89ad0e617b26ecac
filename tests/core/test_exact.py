"""A plan made from the header alone, against a real load of the file."""

import pytest

from dev import tiny
from kubefit_core.llama.load import load
from kubefit_core.llama.runner import Run, Runner
from kubefit_core.usage import Buffers
from tests.core.builders import node

# Q4_0 is repacked on most processors, and a tied output matrix is then stored twice.
VARIANTS = {
    "plain": ({}, {}),
    "quantized": ({"quantization": "Q4_0", "tied": True}, {"cache_type": "q8_0", "context": 1000}),
    "split": ({"shards": 3}, {"cache_type": "q4_0", "concurrency": 3, "context": 100}),
}


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_planned_buffers_equal_a_real_load_to_the_byte(family, variant, planning, tmp_path):
    changes, fields = VARIANTS[variant]
    path = tiny.make(family, tmp_path, **changes)
    plan = planning(path)(node(), placement="cpu", **fields)
    planned = Buffers(plan.host.weights_bytes, plan.host.cache_bytes, plan.host.compute_bytes)
    with load(path, plan) as loaded:
        assert loaded.breakdown().host == planned
    assert planned.weights > 0 and planned.compute > 0
    assert (planned.cache > 0) == (family != "encoder")


@pytest.mark.parametrize("family", [family for family in tiny.FAMILIES if family != "encoder"])
def test_a_tiny_models_answer_depends_on_its_distant_context(family, planning, tmp_path):
    path = tiny.make(family, tmp_path)
    with load(path, planning(path)(node(), placement="cpu", context=512)) as loaded:
        runner, rest = Runner(loaded), [65 + n * 7 % 26 for n in range(3 * tiny.WINDOW)]
        ends = runner.process([Run(n, 0, [48 + n] * 16 + rest, 1) for n in range(2)])
        assert abs(runner.logits(ends[0]) - runner.logits(ends[1])).max() > 0.05
