"""A small request is not held up by a large one. Time is counted in tokens computed."""

import pytest

from kubefit_server.engine.messages import Origin
from tests.server.engine.simulated import Engine
from tests.server.engine.test_scheduler import KINDS

pytestmark = pytest.mark.parametrize("kind", KINDS)


def time_of_small(engine, origin=None):
    for _ in range(3):
        engine.step()
    began, small = engine.seconds, engine.add([50] * 20, answer=10, origin=origin)
    while small not in engine.finished:
        engine.step()
    seconds = engine.seconds - began
    engine.drain()
    return seconds


def test_behind_a_long_prompt(kind):
    alone, shared = Engine(kind, size=6000), Engine(kind, size=6000)
    for engine in (alone, shared):
        engine.add([7] * 4000)
    alone.drain()
    assert time_of_small(shared) < alone.seconds / 20
    assert shared.seconds < 1.05 * alone.seconds


def test_behind_a_long_prompt_that_others_are_waiting_for(kind):
    engine = Engine(kind, size=6000)
    for number in range(3):
        engine.add([7] * 4000 + [10 + number] * 20)
    assert time_of_small(engine) < engine.seconds / 20


def test_behind_many_choices(kind):
    engine = Engine(kind, size=6000)
    for _ in range(16):
        engine.add([7] * 30, answer=200, origin=Origin(request="many"))
    assert time_of_small(engine) < engine.seconds / 20


def test_behind_many_requests_of_another_key(kind):
    engine = Engine(kind, size=6000)
    for number in range(16):
        engine.add([10 + number] * 30, answer=200)
    assert time_of_small(engine, Origin(b"another")) < engine.seconds / 20


def test_behind_a_prompt_that_waits_for_cells(kind):
    engine = Engine(kind, size=1000)
    engine.add([6] * 100, answer=600)
    engine.add([7] * 900)
    assert time_of_small(engine) < engine.seconds / 20


@pytest.mark.parametrize("waits", [False, True])
def test_a_stream_of_small_requests_does_not_starve_a_large_one(kind, waits):
    engine = Engine(kind, size=1000)
    if waits:
        engine.add([6] * 100, answer=10)
    large = engine.add([7] * 900)
    for number in range(1000):
        if len(engine.unfinished) < 4:
            engine.add([10 + number] * 20, answer=5 + number % 30)
        engine.step()
        if large in engine.finished:
            break
    assert large in engine.finished and len(engine.finished) > 2


@pytest.mark.parametrize(
    ("size", "oldest", "waiting"), [(6000, 4000, 20), (1000, 20, 850)], ids=["a slot", "cells"]
)
def test_a_small_sequence_does_not_take_back_what_another_key_needs(kind, size, oldest, waiting):
    engine = Engine(kind, size=size)
    for number, length in enumerate([oldest, 20, 20, 20]):
        engine.add([10 + number] * length, answer=60)
    while engine.scheduler.waiting:
        engine.step()
    other = engine.add([50] * waiting, origin=Origin(b"another"))
    while other not in engine.finished:
        engine.step()
    assert 0 < engine.preemptions <= 3
