"""The worker of a model that embeds text.

Inputs are taken in order of arrival and packed into one micro-batch, each as a sequence of its own.
An input that is longer than a micro-batch runs alone, over several steps. Only a model that pools
by its last token is planned to take such inputs. Nothing is cached from one batch to the next.
"""

from array import array
from collections import OrderedDict

import numpy as np

from kubefit_core.llama.runner import Run, Runner
from kubefit_core.plan import Layout
from kubefit_server.engine.messages import EmbedSequence, Event, Failed, Started, StepReport, Vector

# An encoder scores every pair of tokens in a batch, across inputs too, so larger ones are slower.
_PACKED_TOKENS = 256


class EmbeddingWorker:
    def __init__(self, runner: Runner, layout: Layout) -> None:
        self._runner = runner
        self._most_inputs = layout.sequences
        self._micro_batch = min(layout.micro_batch, layout.cache_tokens)
        self._waiting: OrderedDict[int, array[int]] = OrderedDict()
        self._running: dict[int, array[int]] = {}
        self._computed = 0  # how far a lone input that takes several steps has got

    @property
    def busy(self) -> bool:
        return bool(self._waiting or self._running)

    def add(self, command: EmbedSequence) -> None:
        self._waiting[command.id] = array("i", command.tokens)

    def remove(self, id: int) -> None:
        self._waiting.pop(id, None)
        if id in self._running:  # between steps, only a lone input can be running
            self._end_batch()

    def schedule(self) -> list[Event]:
        if self._running:
            return []
        room = min(_PACKED_TOKENS, self._micro_batch)
        while self._waiting and len(self._running) < self._most_inputs:
            id = next(iter(self._waiting))
            room -= len(self._waiting[id])
            if room < 0 and self._running:
                break
            self._running[id] = self._waiting.pop(id)
        return [Started(id) for id in self._running]

    def run(self) -> list[Event]:
        start, end = self._computed, self._computed + self._micro_batch
        parts = [tokens[start:end] for tokens in self._running.values()]
        self._runner.process(Run(n, start, part, len(part)) for n, part in enumerate(parts))
        if any(len(tokens) > end for tokens in self._running.values()):
            self._computed = end
            return []
        events = [self._vector(id, seq_id) for seq_id, id in enumerate(self._running)]
        self._end_batch()
        return events

    def report(self, events: list[Event]) -> StepReport:
        return StepReport(events, len(self._running))

    def _vector(self, id: int, seq_id: int) -> Event:
        values = self._runner.embedding(seq_id)
        if not np.isfinite(values).all():
            return Failed(id, 500, "The model's output for this input is not a finite number.")
        return Vector(id, values.tobytes())

    def _end_batch(self) -> None:
        self._running, self._computed = {}, 0
        self._runner.clear()
