"""llama.cpp rounds its trial batches to the number of sequences, so each number is a case."""

import pickle
import subprocess
import sys

import pytest

from dev import tiny
from dev.cuda.hollow import GENERATIONS
from kubefit_core import sources
from kubefit_core.memory.dry_run import Kernels
from kubefit_core.planner.child import DryRunner
from kubefit_core.planner.layouts import Layouts
from kubefit_core.spec import MAX_CONCURRENCY, Sizing

LOAD_EACH = """
import pickle, sys
from kubefit_core.llama import library, load, runner
from kubefit_core.plan import Plan
from kubefit_server.engine.warmup import warm_up
path, layouts = pickle.load(sys.stdin.buffer)
found = []
for layout in layouts:
    with load.load(path, layout, library.gpus()) as loaded:
        plan = Plan.model_construct(**dict(layout), gpus=True, flash_attention=True)
        warm_up(runner.Runner(loaded), plan)
        found.append(tuple(loaded.breakdown()))
pickle.dump(found, sys.stdout.buffer)
"""


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_buffers_are_as_planned_at_every_concurrency(machine, tmp_path, family):
    path, card = tiny.make(family, tmp_path), GENERATIONS["hopper"]
    with DryRunner() as runner:
        traits = runner.inspect(sources.read_headers(sources.resolve(str(path))))
        layouts = [
            Layouts(traits, Sizing(context=512, concurrency=concurrency))
            .smallest()
            .model_copy(update={"layer_split": (traits.layers,)})
            for concurrency in range(1, MAX_CONCURRENCY + 1)
        ]
        usages = [runner.measure(layout, (Kernels.of(card.as_labelled),)) for layout in layouts]
    machine(card)
    question = pickle.dumps((path, layouts))
    loads = pickle.loads(subprocess.check_output([sys.executable, "-c", LOAD_EACH], input=question))
    assert loads == [(usage.host, list(usage.gpus)) for usage in usages]
