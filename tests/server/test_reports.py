"""What passes between the front and the engine, and when."""

from array import array
from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dev.serving import cpu_plan
from kubefit_core.llama.load import load
from kubefit_core.llama.runner import Runner
from kubefit_core.spec import ModelSpec
from kubefit_server.engine import __main__ as engine
from kubefit_server.engine.generation import Generation
from kubefit_server.engine.messages import Cancel, EmbedSequence, GenerateSequence, Sampling
from kubefit_server.engine.segments import Prompt, TextSegment
from kubefit_server.engine.step_cost import Pace
from kubefit_server.processes.wire import Frames, frame


@given(st.lists(st.binary(max_size=300), max_size=5), st.integers(1, 700))
def test_messages_arrive_whole_however_their_bytes_are_cut(contents, size):
    sent = [EmbedSequence(*each) for each in enumerate(contents)]
    data, frames = b"".join(map(frame, sent)), Frames(EmbedSequence)
    pieces = [data[at : at + size] for at in range(0, len(data), size)]
    assert [message for piece in pieces for message in frames.feed(piece)] == sent


def test_a_message_that_cannot_be_read_does_not_hold_up_the_next():
    frames = Frames(Cancel)
    with pytest.raises(ValueError, match="EmbedSequence"):
        frames.feed(frame(EmbedSequence(1, b"")))
    assert frames.feed(frame(Cancel(2))) == [Cancel(2)]


class Front:
    """Has an order, or None, for each time that the engine looks."""

    def __init__(self, *orders):
        self.orders, self.reports = deque(orders), []

    def waiting(self):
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
        engine.serve(front, Generation(Runner(loaded), plan, Pace({1: 0.01, 512: 0.1})))
    assert front.reports == reports
