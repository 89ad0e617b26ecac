"""The batching policy, against a cache that keeps real books of its cells."""

import itertools
from array import array

from hypothesis import given, settings
from hypothesis import strategies as st

from kubefit_server.engine.batching import Batcher, Request
from kubefit_server.engine.cache import Cache


class Cells:
    def __init__(self, sequences, shares_prefixes=True):
        self.shares_prefixes = shares_prefixes
        self.held = [[] for _ in range(sequences)]
        self._numbers = itertools.count()

    def can_rewind(self, sequence, length):
        return self.shares_prefixes

    def truncate(self, sequence, length):
        assert length == 0 or self.shares_prefixes
        del self.held[sequence][length:]

    def share(self, source, target, length):
        assert self.shares_prefixes and not self.held[target] and len(self.held[source]) >= length
        self.held[target] = self.held[source][:length]

    def compute(self, chunk):
        assert len(self.held[chunk.sequence]) == chunk.position
        self.held[chunk.sequence] += [(next(self._numbers), token) for token in chunk.tokens]

    def used(self, sequences=None):
        return len(set().union(*(self.held[n] for n in sequences or range(len(self.held)))))


class Engine:
    def __init__(self, size=1000, concurrency=4, spare=4, micro_batch=64, shares=True, guesses=()):
        self.guesses = guesses if shares else ()
        self.cells = Cells(concurrency + spare, shares)
        self.cache = Cache(size, concurrency + spare, self.cells)
        self.batcher = Batcher(self.cache, concurrency, micro_batch)
        self.micro_batch = micro_batch
        self.goals, self.finished, self.started = {}, [], []
        self.computed = self.pauses = 0

    def add(self, prompt, answer=1):
        request = Request(len(self.goals), array("i", prompt))
        self.goals[request] = len(prompt) + answer
        self.batcher.add(request)
        return request

    def step(self, limit=None):
        step = self.batcher.plan(limit)
        if self.guesses:
            for chunk in step.chunks:
                self.batcher.guess(step.chunks, chunk, array("i", self.guesses))
        assert 0 < sum(len(chunk.tokens) for chunk in step.chunks) <= self.micro_batch
        self.pauses += len(step.paused)
        self.started += [r.id for r, _ in step.admitted if r.id not in self.started]
        for chunk in step.chunks:
            self.cells.compute(chunk)
            self.computed += len(chunk.tokens)
        assert self.cache.size - self.cache.free == self.cells.used() <= self.cache.size
        assert self.cache.pinned() == self.cells.used([chunk.sequence for chunk in step.chunks])
        for chunk in step.chunks:
            self.sample(chunk)
        return step

    def sample(self, chunk):
        request = chunk.request
        for guesses_left in range(chunk.outputs - 1, -1, -1):
            held = [token for _, token in self.cells.held[chunk.sequence]]
            assert held[: len(held) - guesses_left] == list(request.tokens)
            # Now and then several at once, as under a grammar.
            tokens = [sum(request.tokens) % 3] * (
                5 if len(request.tokens) % 11 == 0 and self.guesses else 1
            )
            request.tokens.extend(tokens[: self.goals[request] - len(request.tokens)])
            if len(request.tokens) == self.goals[request]:
                self.batcher.remove(request)
                self.finished.append(request)
                return
            if guesses_left and tokens != [chunk.tokens[-guesses_left]]:
                self.batcher.retract(chunk)
                return

    @property
    def unfinished(self):
        return [*self.batcher.running, *self.batcher.waiting]

    def drain(self):
        for _ in range(100_000):
            if not self.unfinished:
                return
            self.step()
        raise AssertionError("requests are starving")


prompts = st.builds(
    lambda family, shared, own: [family] * shared + own,
    st.integers(0, 2),
    st.integers(0, 60),
    st.lists(st.integers(0, 2), min_size=1, max_size=20),
)
actions = st.tuples(prompts, st.integers(1, 80), st.integers(0, 5), st.none() | st.integers(0, 9))


@settings(max_examples=60)
@given(
    st.builds(
        Engine,
        size=st.integers(160, 400),
        concurrency=st.integers(1, 6),
        spare=st.integers(0, 4),
        micro_batch=st.integers(6, 100),
        shares=st.booleans(),
        guesses=st.lists(st.integers(0, 2), max_size=4),
    ),
    st.lists(actions, min_size=1, max_size=14),
)
def test_every_request_finishes_on_its_own_tokens_within_the_cache(engine, actions):
    cancelled = []
    for prompt, answer, steps, cancel in actions:
        engine.add(prompt, answer)
        for _ in range(steps):
            if engine.unfinished:
                engine.step()
        if cancel is not None and cancel < len(engine.unfinished):
            cancelled.append(engine.unfinished[cancel])
            engine.batcher.remove(cancelled[-1])
    engine.drain()
    assert {*engine.finished, *cancelled} == set(engine.goals)
    assert engine.started == sorted(engine.started)


def test_requests_arriving_together_compute_their_common_prefix_once():
    engine = Engine(concurrency=8)
    for number in range(8):
        engine.add([7] * 500 + [number])
    engine.drain()
    assert engine.computed == 500 + 8


def test_a_next_turn_computes_only_what_is_new():
    for shares in (True, False):
        engine = Engine(shares=shares)
        first = engine.add([5] * 100, answer=10)
        engine.add([6] * 100)
        engine.drain()
        engine.computed = 0
        engine.add([*first.tokens, 9, 9, 9])
        engine.drain()
        assert engine.computed == 4


def test_a_long_prompt_does_not_hold_up_running_answers():
    engine = Engine()
    running = engine.add([1], answer=100)
    engine.step()
    engine.add([2] * 600)
    for _ in range(9):
        answer, prompt = engine.step(limit=32).chunks
        assert (answer.request, answer.outputs, len(prompt.tokens)) == (running, 1, 31)


def test_a_full_cache_pauses_the_newest_and_the_oldest_finishes_first():
    engine = Engine(size=300)
    requests = [engine.add([number] * 20, answer=200) for number in range(4)]
    engine.drain()
    assert engine.pauses
    assert engine.finished == requests


def test_a_rare_document_outlasts_many_questions_on_a_popular_one():
    engine = Engine(size=5000)
    for number, document in enumerate([1] + [2] * 30 + [1]):
        engine.add([document] * 500 + [10 + number] * 5)
        engine.drain()
    assert engine.computed == 2 * 500 + 32 * 5
