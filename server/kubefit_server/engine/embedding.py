"""Packs embedding inputs into micro-batches, each as a sequence of its own."""

from array import array
from collections import OrderedDict

import numpy as np

from kubefit_core.llama.runner import Run, Runner
from kubefit_core.plan import Layout
from kubefit_server.engine.messages import EmbedSequence, Event, Failed, Started, StepReport, Vector

# An encoder scores every pair of tokens in a batch, across inputs too, so larger ones are slower.
_PACKED_TOKENS = 256


class Embedding:
    def __init__(self, runner: Runner, layout: Layout) -> None:
        self._runner = runner
        self._sequences = layout.sequences
        self._micro_batch = min(layout.micro_batch, layout.cache_tokens)
        self._waiting: OrderedDict[int, bytes] = OrderedDict()
        self._running: list[tuple[int, array[int]]] = []
        self._position = 0  # above 0 only for a lone input that takes several steps

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, order: EmbedSequence) -> None:
        self._waiting[order.id] = order.tokens

    def remove(self, id: int) -> None:
        self._waiting.pop(id, None)
        if self._running and self._running[0][0] == id:
            self._reset()

    def plan(self) -> list[Event]:
        if self._running:
            return []
        room = min(_PACKED_TOKENS, self._micro_batch)
        while self._waiting and len(self._running) < self._sequences:
            id = next(iter(self._waiting))
            room -= len(self._waiting[id]) // 4
            if room < 0 and self._running:
                break
            self._running.append((id, array("i", self._waiting.pop(id))))
        return [Started(id) for id, _ in self._running]

    def run(self) -> list[Event]:
        start, end = self._position, self._position + self._micro_batch
        parts = [tokens[start:end] for _, tokens in self._running]
        self._runner.process(
            Run(sequence, start, part, len(part)) for sequence, part in enumerate(parts)
        )
        if end < len(self._running[0][1]):
            self._position = end
            return []
        events = [self._vector(id, sequence) for sequence, (id, _) in enumerate(self._running)]
        self._reset()
        return events

    def report(self, events: list[Event]) -> StepReport:
        return StepReport(events, len(self._running))

    def _vector(self, id: int, sequence: int) -> Event:
        values = self._runner.embedding(sequence)
        if not np.isfinite(values).all():
            return Failed(id, 500, "The model's output for this input is not a finite number.")
        return Vector(id, values.tobytes())

    def _reset(self) -> None:
        self._running, self._position = [], 0
        self._runner.clear()
