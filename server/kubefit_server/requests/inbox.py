"""One request's orders to the engine, and the events that have come of them."""

import asyncio
import time

from kubefit_core.http.errors import ApiError
from kubefit_server.engine.messages import (
    EmbedSequence,
    Event,
    Failed,
    GenerateSequence,
    Started,
    Token,
)
from kubefit_server.processes.engine_client import EngineClient
from kubefit_server.requests.memory_budget import Ticket

_EVENT_BYTES = 192


def engine_failure(status: int, message: str) -> ApiError:
    codes = {400: "invalid_request", 429: "queue_full", 503: "unavailable"}
    error = ApiError(status, codes.get(status, "engine_error"), message)
    if status == 500:
        # It would fail the same way again. OpenAI's clients heed this header.
        error.headers["X-Should-Retry"] = "false"
    return error


class Inbox:
    def __init__(self, supervisor: EngineClient, ticket: Ticket) -> None:
        self.open: set[int] = set()
        self.gathers = 1
        """How many events may gather before `take` returns. An answer's end never waits."""
        self._supervisor = supervisor
        self._ticket = ticket
        self._events: list[Event] = []
        self._cost = 0
        self._arrived = asyncio.Event()
        self._alarm: asyncio.TimerHandle | None = None
        self._error: ApiError | None = None
        ticket.on_close = self._close_all
        ticket.on_evict = self._evict

    def submit(self, order: GenerateSequence | EmbedSequence) -> None:
        self.open.add(order.id)
        self._supervisor.submit(order, self._deliver)

    def close(self, id: int) -> None:
        self.open.discard(id)
        self._supervisor.cancel(id)

    def wake_every(self, seconds: float) -> None:
        """From then on, `take` may return no events."""
        if self._alarm:
            self._arrived.set()
        self._alarm = asyncio.get_running_loop().call_later(seconds, self.wake_every, seconds)

    async def take(self) -> list[Event]:
        """What came before a failure is handed over first."""
        if not self._error:
            await self._arrived.wait()
        self.check()
        self._arrived.clear()
        return self._empty()

    def check(self) -> None:
        if self._error and not self._events:
            raise self._error

    def _deliver(self, event: Event) -> None:
        self._ticket.started_at = self._ticket.started_at or time.monotonic()
        if isinstance(event, Failed):
            self._fail(engine_failure(event.status, event.reason))
            return
        self._events.append(event)
        cost = _EVENT_BYTES
        if isinstance(event, Token):
            cost += len(event.logprobs)
            if event.finish or len(self._events) >= self.gathers:
                self._arrived.set()
        elif not isinstance(event, Started):
            self._arrived.set()
        self._cost += cost
        self._ticket.grow(cost)

    def _empty(self) -> list[Event]:
        self._ticket.give_back(self._cost)
        events, self._events, self._cost = self._events, [], 0
        return events

    def _evict(self, error: ApiError) -> None:
        self._empty()
        self._fail(error)

    def _fail(self, error: ApiError) -> None:
        self._error = error
        self._close_all()
        self._arrived.set()

    def _close_all(self) -> None:
        if self._alarm:
            self._alarm.cancel()
        for id in self.open:
            self._supervisor.cancel(id)
