"""Runs the batcher's steps, and hands their logits to the answers."""

import time
from array import array
from collections import Counter

from kubefit_core.llama.runner import Run, Runner
from kubefit_core.memory import limits
from kubefit_core.plan import Plan
from kubefit_core.units import format_bytes
from kubefit_server.engine.decoding import Answering
from kubefit_server.engine.grammar import GrammarError
from kubefit_server.engine.kv.offload import ParkingCache
from kubefit_server.engine.kv.prefix_cache import Cache
from kubefit_server.engine.kv.stateful import StatefulCache
from kubefit_server.engine.messages import Event, Failed, GenerateSequence, Started, StepReport
from kubefit_server.engine.scheduler import Batcher, Chunk, Request
from kubefit_server.engine.speculation import odds_by_scope
from kubefit_server.engine.step_cost import Pace


def _cache(runner: Runner, plan: Plan) -> Cache:
    books, shelf = (plan.cache_tokens, plan.sequences, runner.memory), plan.checkpoint_bytes
    if not runner.memory.stateful:
        return ParkingCache(*books, shelf_bytes=shelf) if shelf else Cache(*books)
    is_control = runner.vocabulary.is_control
    return StatefulCache(
        *books, micro_batch=plan.micro_batch, shelf_bytes=shelf, is_control=is_control
    )


class Generation:
    def __init__(self, runner: Runner, plan: Plan, pace: Pace) -> None:
        self._runner = runner
        self._outputs = plan.sequences
        self._grammar_limit = limits.grammar_bytes(plan.concurrency)
        self._cache = _cache(runner, plan)
        micro_batch = min(plan.micro_batch, plan.cache_tokens)
        self._batcher = Batcher(self._cache, plan.concurrency, micro_batch)
        self._pace = pace
        self._odds_of = odds_by_scope()
        self._orders: dict[int, tuple[GenerateSequence, Request]] = {}
        self._answering: dict[int, Answering] = {}
        self._chunks: list[Chunk] = []
        self._pauses = 0

    @property
    def busy(self) -> bool:
        return bool(self._orders)

    def add(self, order: GenerateSequence) -> None:
        tokens = order.prompt.cell_ids() + array("i", order.answer)
        request = Request(order.id, tokens, order.prompt.cache_key.owner)
        self._orders[order.id] = order, request
        self._batcher.add(request)

    def remove(self, id: int) -> None:
        if id in self._orders:
            self._batcher.remove(self._orders.pop(id)[1])
            self._answering.pop(id, None)

    def plan(self) -> list[Event]:
        limit = self._pace.longest_step if self._answering else None
        self._chunks, admitted, paused = self._batcher.plan(limit)
        self._pauses += len(paused)
        for request in paused:
            self._answering.pop(request.id, None)
        # A step with a prompt in it has no idle capacity to spend on guesses.
        if self._only_decoding and not self._runner.memory.recurrent:
            self._guess()
        return [Started(request.id, cached) for request, cached in admitted]

    def run(self) -> list[Event]:
        chunks = self._chunks
        singly = self._only_decoding and self._pace.prefers_singly(len(chunks))
        batches = [[chunk] for chunk in chunks] if singly else [chunks]
        return [event for batch in batches for event in self._run(batch)] + self._bound_grammars()

    @property
    def _only_decoding(self) -> bool:
        return sum([len(chunk.tokens) for chunk in self._chunks]) == len(self._answering)

    def _run(self, chunks: list[Chunk]) -> list[Event]:
        began = time.perf_counter()
        ends = self._runner.process(
            [Run(c.sequence, c.position, c.tokens, c.outputs) for c in chunks]
        )
        self._pace.record(ends[-1] + 1, time.perf_counter() - began)
        events: list[Event] = []
        for chunk, end in zip(chunks, ends, strict=True):
            if chunk.outputs:
                id = chunk.request.id
                try:
                    self._advance(chunk, end, events)
                except GrammarError as error:
                    self.remove(id)
                    events.append(
                        Failed(id, 400, f"The schema is too complex: {error}. Simplify it.")
                    )
                except ArithmeticError as error:
                    self.remove(id)
                    events.append(Failed(id, 500, f"No token could be picked: {error}."))
        return events

    def report(self, events: list[Event]) -> StepReport:
        pauses, self._pauses = self._pauses, 0
        usage = self._cache.pinned() / self._cache.size
        return StepReport(events, len(self._batcher.running), usage, pauses)

    def _guess(self) -> None:
        chunks = self._chunks
        answers = [self._answering[chunk.request.id] for chunk in chunks]
        guesses = [
            (c, n) for n, each in enumerate(answers) for c in each.drafter.chances(each.room - 1)
        ]
        guesses = sorted(guesses, reverse=True)[: self._outputs - len(chunks)]
        count = self._pace.worth_guessing(len(chunks), [chance for chance, _ in guesses])
        for n, length in Counter(n for _, n in guesses[:count]).items():
            self._batcher.guess(chunks, chunks[n], answers[n].drafter.draft(length))

    def _advance(self, chunk: Chunk, end: int, events: list[Event]) -> None:
        request = chunk.request
        if not (answering := self._answering.get(request.id)):
            order = self._orders[request.id][0]
            odds = self._odds_of(request.cache_scope)
            answering = Answering(order, request.tokens, self._runner.vocabulary, odds)
            self._answering[request.id] = answering
        for guesses_left in range(chunk.outputs - 1, -1, -1):
            tokens = answering.advance(self._runner.logits(end - guesses_left))
            events += tokens
            if tokens[-1].finish:
                self.remove(request.id)
                return
            if guesses_left and (len(tokens) > 1 or tokens[0].token != chunk.tokens[-guesses_left]):
                self._batcher.retract(chunk)
                break

    def _bound_grammars(self) -> list[Event]:
        """Past the limit the largest start afresh, and if that is not enough, give way."""
        limit = self._grammar_limit

        def excess() -> bool:
            return sum([each.grammar_bytes for each in self._answering.values()]) > limit

        events: list[Event] = []
        renewed = set()
        while excess():
            id = max(self._answering, key=lambda id: self._answering[id].grammar_bytes)
            size = self._answering[id].grammar_bytes
            if id not in renewed:
                renewed.add(id)
                self._answering[id].renew_constraint()
                continue
            self.remove(id)
            reason = f"The schema takes {format_bytes(size)}, and all that are in use have "
            reason += f"{format_bytes(limit)} between them."
            events.append(Failed(id, 400 if size > limit else 429, reason))
        return events
