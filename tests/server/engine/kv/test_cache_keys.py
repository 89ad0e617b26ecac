"""Requests of different cache scopes learn nothing of each other's tokens from the cache."""

from random import Random

import pytest

from tests.server.engine.simulated import CONTROL, Engine
from tests.server.engine.test_scheduler import KINDS


class Tenants(Engine):
    """Keeps a trace of all that takes time. Each scope's tokens have its `shift` added."""

    def __init__(self, shifts, *arguments):
        super().__init__(*arguments)
        self.shifts, self.trace = shifts, []

    def add(self, prompt, answer, scope):
        shifted = [token if token == CONTROL else token + self.shifts[scope] for token in prompt]
        return super().add(shifted, answer, scope)

    def pick(self, request):
        return len(request.tokens) % 3 + self.shifts[request.cache_key.owner]

    def text(self, request):
        shift = self.shifts[request.cache_key.owner]
        return [token if token == CONTROL else token - shift for token in request.tokens]

    def step(self):
        step = super().step()
        computed = [(each.sequence.id, each.start, len(each.tokens)) for each in step.chunks]
        cached = [(request.id, length) for request, length in step.admitted.items()]
        self.trace.append(
            (computed, cached, len(step.preempted), self.cells.saves, self.cache.free)
        )


def trace(kind, seed, shifts):
    """Two scopes send and continue the same few documents, through a cache too small for them."""
    chance = Random(seed)
    pick = chance.randint
    engine = Tenants(shifts, kind, pick(700, 1500), pick(1, 4), pick(1, 4), 100, pick(1500, 6000))
    for _ in range(40):
        history = [pick(3, 4)] * chance.choice([20, 90, 300]) + [CONTROL]
        if engine.finished and chance.random() < 0.6:
            earlier = engine.text(chance.choice(engine.finished[-8:]))
            history = earlier[: min(450, len(earlier) - chance.choice([0, 0, 9]))]
        prompt = history + [pick(10, 12)] * chance.choice([3, 150]) + [CONTROL]
        engine.add(prompt, chance.choice([1, 10]), chance.choice(list(shifts)))
        for _ in range(chance.choice([0, 1, 20])):
            if engine.unfinished:
                engine.step()
    engine.drain()
    return engine.trace


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("kind", KINDS)
def test_every_step_is_the_same_whether_or_not_two_scopes_send_the_same_tokens(kind, seed):
    alike = trace(kind, seed, {b"a": 0, b"b": 0})
    assert alike == trace(kind, seed, {b"a": 0, b"b": 1000})
    assert any(length for _, cached, *_ in alike for _, length in cached), "a scope shares its own"


@pytest.mark.parametrize("kind", KINDS)
def test_each_scope_computes_a_common_prefix_once(kind):
    engine = Engine(kind, size=2000, concurrency=8)
    for number in range(8):
        engine.add([7] * 500 + [10 + number] * 50, scope=b"%d" % (number % 2))
    engine.drain()
    assert engine.computed == 2 * 500 + 8 * 50


@pytest.mark.parametrize("kind", ["offloading", "window", "recurrent"])
def test_a_offloaded_conversation_comes_back_only_to_its_own_scope(kind):
    engine = Engine(kind, concurrency=1, spare=1)
    _, (first,) = engine.cost([5] * 300, answer=5, scope=b"a")
    engine.cost(*[[number] * 300 for number in range(10, 16)], scope=b"b")
    follow_up = [*first.tokens, 9, 9, 9]
    assert engine.cost(follow_up, scope=b"b")[0] == len(follow_up)
    assert engine.cost(follow_up, scope=b"a")[0] == 4
