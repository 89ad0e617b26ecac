"""Keeps the engine running, and carries requests over when it dies.

The front has every token of every answer, so after a restart it sends each request again with its
answer so far. A request that was running at two deaths in a row, with no progress between, is then
run alone; if the engine dies a third time, that request is the cause and is refused.
"""

import asyncio
import itertools
import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from kubefit_core.errors import KubefitError
from kubefit_server.engine.messages import (
    Cancel,
    EmbedSequence,
    Event,
    Failed,
    GenerateSequence,
    Ready,
    Started,
    StepReport,
    Token,
)
from kubefit_server.engine.short import Short
from kubefit_server.metrics.counters import ServerMetrics
from kubefit_server.processes.child import Child
from kubefit_server.processes.crash_policy import Death, Deaths
from kubefit_server.processes.wire import Fatal, Start

log = logging.getLogger("kubefit")

_Said = Ready | StepReport | Short | Fatal

_SUSPECT = 2
# The engine reports as it steps. It counts as hung when it has been silent for this long, and
# for 20 times its slowest step so far. A restart has 20 times as long as the last start took.
_HANG_SECONDS = float(os.environ.get("KUBEFIT_HANG_SECONDS", "60"))


@dataclass(slots=True)
class _Job:
    order: GenerateSequence | EmbedSequence
    deliver: Callable[[Event], None]
    answer: bytearray = field(default_factory=bytearray)
    sent: bool = False
    started: bool = False
    deaths: int = 0


class EngineClient:
    def __init__(self, start: Start, metrics: ServerMetrics) -> None:
        self.ready: Ready | None = None
        """Set while the engine can answer."""
        self.first_ready: asyncio.Future[Ready] = asyncio.Future()
        self.report = StepReport([])
        self.engine: Child[_Said] | None = None
        self.ids = itertools.count()
        self._start = start
        self._metrics = metrics
        self._jobs: dict[int, _Job] = {}
        self._suspect: _Job | None = None
        self._closed: str | None = None
        self._deaths = Deaths()
        self._busy_since: float | None = None
        self._slowest_step = self._start_seconds = 0.0
        self._clock = asyncio.get_running_loop().time

    @property
    def waiting(self) -> int:
        return max(0, len(self._jobs) - self.report.running)

    def submit(
        self, order: GenerateSequence | EmbedSequence, deliver: Callable[[Event], None]
    ) -> None:
        job = self._jobs[order.id] = _Job(order, deliver)
        if self._closed:
            self.close(self._closed)
        elif not self._suspect:
            self._send(job)

    def cancel(self, id: int) -> None:
        if job := self._jobs.pop(id, None):
            if job.sent and self.engine:
                self.engine.send(Cancel(id))
            if job is self._suspect:
                self._dispatch()

    def close(self, reason: str) -> None:
        """Fails every request, and any that comes later."""
        self._closed = reason
        for id, job in list(self._jobs.items()):
            self.cancel(id)
            job.deliver(Failed(id, 503, reason))

    async def run(self) -> None:
        """Ends only by raising KubefitError, when another start would not help."""
        while True:
            death = await self._run_engine()
            self._deaths.record(death)
            log.error("The engine died and is being restarted: %s", death.cause)
            self._metrics.count_restart(death.reason)
            self._blame(death)

    async def _run_engine(self) -> Death:
        news: asyncio.Queue[Ready | Short | Fatal | None] = asyncio.Queue()

        def on_message(message: _Said | None) -> None:
            if isinstance(message, StepReport):
                self._on_report(message)
            else:
                news.put_nowait(message)

        engine: Child[_Said] = await Child.start("engine", self._start, _Said, on_message)
        self.engine = engine
        began = self._clock()
        if self.first_ready.done():  # the first load has no measure to be held to
            self._busy_since, self._slowest_step = began, self._start_seconds
        watchdog = asyncio.create_task(self._kill_when_hung(engine))
        short = None
        try:
            while message := await news.get():
                if isinstance(message, Ready):
                    self.ready, self._slowest_step = message, message.verify_seconds
                    self._busy_since, self._start_seconds = None, self._clock() - began
                    if not self.first_ready.done():
                        self.first_ready.set_result(message)
                    self._dispatch()
                elif isinstance(message, Short):
                    short = message.error()
                    if not self.ready:
                        raise short
                else:
                    raise KubefitError(message.reason)
            serving, hung = bool(self.ready), watchdog.done()
            self.ready = None
            return Death(await engine.ended(), list(engine.last_words), serving, hung, short)
        finally:
            self.ready, self.report, self._busy_since = None, StepReport([]), None
            watchdog.cancel()
            engine.kill()

    async def _kill_when_hung(self, engine: Child[_Said]) -> None:
        while True:
            await asyncio.sleep(min(1, _HANG_SECONDS / 4))
            patience = max(_HANG_SECONDS, 20 * self._slowest_step)
            if self._busy_since and self._clock() - self._busy_since > patience:
                engine.kill()
                return

    def _on_report(self, report: StepReport) -> None:
        now = self._clock()
        self._slowest_step = max(self._slowest_step, now - (self._busy_since or now))
        self.report = report
        if report.preemptions:
            self._metrics.pauses.inc(report.preemptions)
        for event in report.events:
            if job := self._jobs.get(event.id):
                self._on_event(job, event)
        self._busy_since = now if self._jobs or report.running else None

    def _on_event(self, job: _Job, event: Event) -> None:
        if isinstance(event, Started):
            job.started = True
        else:
            job.deaths = 0
            if isinstance(event, Token) and not event.finish:
                job.answer += event.token.to_bytes(4, "little")
            else:
                del self._jobs[event.id]
            self._deaths.forgive()
            if job is self._suspect:
                self._dispatch()
        job.deliver(event)

    def _blame(self, death: Death) -> None:
        for id, job in list(self._jobs.items()):
            job.deaths += job.started
            job.sent = job.started = False
            if job.deaths > _SUSPECT:
                self._jobs.pop(id, None)
                self._deaths.explain()
                reason = f"This request made the engine fail {job.deaths} times: {death.cause}"
                job.deliver(Failed(id, 500, reason))

    def _dispatch(self) -> None:
        jobs = self._jobs.values()
        self._suspect = next((job for job in jobs if job.deaths >= _SUSPECT), None)
        for job in [self._suspect] if self._suspect else jobs:
            self._send(job)

    def _send(self, job: _Job) -> None:
        if self.ready and self.engine and not job.sent:
            order = job.order
            self.engine.send(replace(order, answer=bytes(job.answer)) if job.answer else order)
            job.sent = True
            self._busy_since = self._busy_since or self._clock()
