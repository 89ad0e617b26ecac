"""Runs the batcher's steps, and turns their logits into tokens."""

from array import array
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from kubefit_core.limits import GRAMMAR_BYTES
from kubefit_core.llama.runner import Run, Runner
from kubefit_core.plan import Layout
from kubefit_core.units import format_bytes
from kubefit_server.engine.batching import Batcher, Chunk, Request
from kubefit_server.engine.cache import Cache
from kubefit_server.engine.constraint import Constraint, GrammarError
from kubefit_server.engine.messages import Event, Failed, Generate, Report, Started, Token
from kubefit_server.engine.sampling import Logits, Sampler, likeliest, log_total


@dataclass(slots=True)
class _Answer:
    order: Generate
    request: Request
    # Built from the answer so far, and only while it runs, so that waiting costs no memory.
    sampler: Sampler | None = None
    constraint: Constraint | None = None


class Generation:
    def __init__(self, runner: Runner, layout: Layout) -> None:
        self._runner = runner
        self._vocabulary = runner.vocabulary
        self._cache = Cache(layout.cache_tokens, layout.sequences, runner)
        self._batcher = Batcher(
            self._cache, layout.concurrency, min(layout.micro_batch, layout.cache_tokens)
        )
        self._answers: dict[int, _Answer] = {}
        self._chunks: list[Chunk] = []
        self._pauses = 0

    @property
    def busy(self) -> bool:
        return bool(self._answers)

    def add(self, order: Generate) -> None:
        request = Request(order.id, array("i", order.tokens))
        order.tokens = b""
        self._answers[order.id] = _Answer(order, request)
        self._batcher.add(request)

    def remove(self, id: int) -> None:
        if answer := self._answers.pop(id, None):
            self._batcher.remove(answer.request)

    def plan(self) -> list[Event]:
        self._chunks, admitted, paused = self._batcher.plan()
        self._pauses += len(paused)
        for request in paused:
            answer = self._answers[request.id]
            answer.sampler = answer.constraint = None
        return [Started(request.id, cached) for request, cached in admitted]

    def run(self) -> list[Event]:
        chunks = self._chunks
        ends = self._runner.process(
            Run(chunk.sequence, chunk.position, chunk.tokens, chunk.samples) for chunk in chunks
        )
        return [
            self._advance(self._answers[chunk.request.id], self._runner.logits(end))
            for chunk, end in zip(chunks, ends, strict=True)
            if chunk.samples
        ]

    def report(self, events: list[Event]) -> Report:
        pauses, self._pauses = self._pauses, 0
        usage = self._cache.pinned() / self._cache.size
        return Report(events, len(self._batcher.running), usage, pauses)

    def _advance(self, answer: _Answer, logits: Logits) -> Event:
        id = answer.order.id
        try:
            event = self._sample(answer, logits)
        except GrammarError as error:
            self.remove(id)
            return Failed(id, 400, f"The schema is too complex to follow: {error}. Simplify it.")
        except ArithmeticError as error:
            self.remove(id)
            return Failed(id, 500, f"No token could be picked: {error}.")
        if event.finish:
            self.remove(id)
        return event

    def _sample(self, answer: _Answer, logits: Logits) -> Token:
        order, tokens, vocabulary = answer.order, answer.request.tokens, self._vocabulary
        if answer.sampler is None:
            so_far = tokens[order.prompt_tokens :]
            answer.sampler = Sampler(order.sampling, so_far)
            if order.grammar:
                answer.constraint = Constraint(order.grammar, vocabulary, so_far)
        alternatives = order.sampling.top_logprobs
        raw = logits if alternatives is None else logits.copy()
        answer.sampler.adjust(logits, tokens)
        if answer.constraint:
            answer.constraint.mask(logits)
            self._check_grammar_memory(answer.constraint)
        elif order.sampling.ignore_eos:
            logits[self._ends] = -np.inf
        token = answer.sampler.pick(logits)
        answer.sampler.accept(token)
        if answer.constraint:
            answer.constraint.accept(token)
        tokens.append(token)

        finish: Literal["stop", "length"] | None = None
        if vocabulary.ends_answer(token):
            finish = "stop"
        elif len(tokens) - order.prompt_tokens >= order.max_tokens:
            finish = "length"
        logprobs = None if alternatives is None else self._logprobs(raw, token, alternatives)
        piece, control = vocabulary.piece(token), vocabulary.is_control(token)
        return Token(order.id, token, piece, control, logprobs, finish)

    def _logprobs(self, logits: Logits, token: int, alternatives: int) -> list[tuple[bytes, float]]:
        total = log_total(logits)
        tokens = [token, *(likeliest(logits, alternatives).tolist() if alternatives else ())]
        return [(self._vocabulary.piece(each), float(logits[each]) - total) for each in tokens]

    def _check_grammar_memory(self, constraint: Constraint) -> None:
        """Past the limit, the largest grammar gives way."""
        answers = (self._answers[request.id] for request in self._batcher.running)
        sizes = [answer.constraint.bytes for answer in answers if answer.constraint]
        if sum(sizes) > GRAMMAR_BYTES and constraint.bytes == max(sizes):
            raise GrammarError(f"its tables outgrew {format_bytes(GRAMMAR_BYTES)}")

    @cached_property
    def _ends(self) -> list[int]:
        return list(filter(self._vocabulary.ends_answer, range(self._vocabulary.size)))
