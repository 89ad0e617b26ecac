"""What passes between the front and the engine, and when."""

from array import array
from collections import deque
from unittest.mock import Mock

import pytest

from dev.serving import cpu_plan
from kubefit_core.llama.load import load
from kubefit_core.llama.runner import Runner
from kubefit_core.spec import ModelSpec
from kubefit_server.engine import __main__ as engine
from kubefit_server.engine.generation import GenerationWorker
from kubefit_server.engine.grammar import blank_tokens
from kubefit_server.engine.messages import GenerateSequence, Sampling
from kubefit_server.engine.segments import Prompt, TextSegment
from kubefit_server.engine.step_cost import StepCost
from kubefit_server.start_message import StartMessage


class Front:
    """Has an order, or None, for each time that the engine looks."""

    def __init__(self, *orders):
        self.orders, self.reports = deque(orders), []

    def waiting(self, seconds=0):
        return bool(self.orders and (self.orders[0] or self.orders.popleft()))

    def receive(self):
        if not self.orders:
            raise SystemExit
        return self.orders.popleft()

    def send(self, report):
        self.reports.append(" ".join(f"{type(e).__name__[0]}{e.id}" for e in report.events))


def generate(id, count):
    return GenerateSequence(
        id, Prompt([TextSegment(array("i", [65 + id]).tobytes())]), count, Sampling(ignore_eos=True)
    )


@pytest.mark.parametrize(
    ("seconds", "reports"),
    [
        (0, ["S1", "T1", "T1", "T1", "S2", "T1 T2", "T1 T2"]),
        (3600, ["S1", "T1", "T1 T1 S2", "T1 T2 T1 T2"]),
    ],
)
def test_quick_steps_share_a_report_but_a_start_or_the_last_step_never_waits(
    dense, monkeypatch, seconds, reports
):
    monkeypatch.setattr(engine, "_REPORT_SECONDS", seconds)
    plan = cpu_plan(ModelSpec(model=str(dense), placement="cpu", context=256))
    front = Front(generate(1, 5), None, None, None, generate(2, 2))
    with load(dense, plan) as loaded, pytest.raises(SystemExit):
        engine.serve(
            front,
            GenerationWorker(Runner(loaded), plan, StepCost({1: 0.01, 512: 0.1}, 64, on_gpu=True)),
        )
    assert front.reports == reports


def test_grammars_are_prepared_in_the_first_lull_and_not_before_ready(dense):
    spec = ModelSpec(model=str(dense), placement="cpu", context=256, cpu=1)
    start = StartMessage({"model": str(dense)}, spec.to_json(), cpu_plan(spec).to_json())
    blank_tokens.cache_clear()
    worker, chore = engine.prepare(Mock(), start)
    assert blank_tokens.cache_info().currsize == 0

    front = Front(generate(1, 2), None, None)

    def noted_chore():
        front.reports.append("chore")
        chore()

    with pytest.raises(SystemExit):
        engine.serve(front, worker, noted_chore)
    assert " ".join(front.reports).split() == ["S1", "T1", "T1", "chore"]
    assert blank_tokens.cache_info().currsize == 1
