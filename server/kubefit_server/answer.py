"""The one request type and the one event stream that both APIs translate."""

import asyncio
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from kubefit_server.budget import Ticket
from kubefit_server.engine.messages import Embed, Event, Failed, Generate, Started, Token
from kubefit_server.errors import ApiError
from kubefit_server.metrics import Metrics
from kubefit_server.prompt.messages import Chat, Prompts
from kubefit_server.reply.choice import Choice, Finish
from kubefit_server.supervisor import Supervisor

# Bytes that the front holds, at most, for: an event not yet read; a token read, for resuming and as
# text; and a log probability, as an object and then as JSON.
_EVENT_BYTES = 192
_TOKEN_BYTES = 16
_LOGPROB_BYTES = 512

Logprobs = list[tuple[bytes, float]]


@dataclass(kw_only=True)
class Completion:
    prompt: Chat | Prompts
    sampling: dict[str, Any]
    """Fields of `Sampling`; None stands for the default."""
    n: int = 1
    max_tokens: int | None = None
    stop: list[str] | None = None


@dataclass(slots=True)
class ToolCall:
    index: int
    name: str
    arguments: str
    id: str = field(default_factory=lambda: f"call_{secrets.token_hex(12)}")


@dataclass(slots=True)
class Delta:
    """What one choice has gained."""

    index: int
    content: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = field(default_factory=list)
    logprobs: list[Logprobs] = field(default_factory=list)
    finish: Finish | None = None


class Inbox:
    """One request's orders to the engine, and the events that have come of them."""

    def __init__(self, supervisor: Supervisor, ticket: Ticket) -> None:
        self.open: set[int] = set()
        self._supervisor = supervisor
        self._ticket = ticket
        self._events: list[Event] = []
        self._cost = 0
        self._arrived = asyncio.Event()
        self._error: ApiError | None = None
        ticket.on_close.append(self._close_all)

    def submit(self, order: Generate | Embed) -> None:
        self.open.add(order.id)
        self._supervisor.submit(order, self._deliver)

    def close(self, id: int) -> None:
        self.open.discard(id)
        self._supervisor.cancel(id)

    async def take(self) -> list[Event]:
        """What came before a failure is handed over first."""
        if not self._error:
            await self._arrived.wait()
        if self._error and not self._events:
            raise self._error
        self._arrived.clear()
        events, self._events = self._events, []
        self._ticket.give_back(self._cost)
        self._cost = 0
        return events

    def _deliver(self, event: Event) -> None:
        cost = _EVENT_BYTES
        self._ticket.started_at = self._ticket.started_at or time.monotonic()
        if isinstance(event, Token) and event.logprobs:
            cost += _LOGPROB_BYTES * len(event.logprobs)
        try:
            if isinstance(event, Failed):
                code = "engine_error" if event.status >= 500 else "invalid_request"
                raise ApiError(event.status, code, event.reason)
            self._ticket.take(cost, under_way=True)
        except ApiError as error:
            self._error = error
            self._close_all()
        else:
            self._cost += cost
            self._events.append(event)
        self._arrived.set()

    def _close_all(self) -> None:
        for id in self.open:
            self._supervisor.cancel(id)


@dataclass(slots=True)
class _Running:
    index: int
    choice: Choice
    counts_cache: bool
    calls: int = 0


class Answer:
    def __init__(self, inbox: Inbox, ticket: Ticket, metrics: Metrics) -> None:
        self.dropped_messages = 0
        self._inbox, self.ticket, self._metrics = inbox, ticket, metrics
        self._running: dict[int, _Running] = {}

    def add(self, order: Generate, choice: Choice, new_prompt: bool) -> None:
        if new_prompt:
            self.ticket.prompt_tokens += order.prompt_tokens
            self._metrics.prompt_tokens.inc(order.prompt_tokens)
        self._running[order.id] = _Running(self.ticket.choices, choice, new_prompt)
        self.ticket.choices += 1
        self._inbox.submit(order)

    async def stream(self) -> AsyncIterator[list[Delta]]:
        while self._inbox.open:
            before = self.ticket.generated_tokens
            deltas = [delta for event in await self._inbox.take() if (delta := self._read(event))]
            if count := self.ticket.generated_tokens - before:
                self.ticket.take(_TOKEN_BYTES * count, under_way=True)
                self._metrics.generated_tokens.inc(count)
                if not before:
                    self.ticket.first_token_at = time.monotonic()
                    self._metrics.first_token.observe(
                        self.ticket.first_token_at - self.ticket.arrived
                    )
            if deltas:
                yield deltas

    async def whole(self) -> list[Delta]:
        """The stream, joined."""
        wholes = [Delta(index) for index in range(self.ticket.choices)]
        texts = [(bytearray(), bytearray()) for _ in wholes]
        async for deltas in self.stream():
            for delta in deltas:
                whole, (content, reasoning) = wholes[delta.index], texts[delta.index]
                content += delta.content.encode()
                reasoning += delta.reasoning.encode()
                whole.calls += delta.calls
                whole.finish = delta.finish
                for logprobs in delta.logprobs:
                    self.ticket.take(_LOGPROB_BYTES * len(logprobs), under_way=True)
                    whole.logprobs.append(logprobs)
        for whole, (content, reasoning) in zip(wholes, texts, strict=True):
            whole.content, whole.reasoning = content.decode(), reasoning.decode()
        return wholes

    def _read(self, event: Event) -> Delta | None:
        running = self._running[event.id]
        if isinstance(event, Started) and running.counts_cache:
            running.counts_cache = False
            self.ticket.cached_tokens += event.cached_tokens
            self._metrics.cached_tokens.inc(event.cached_tokens)
        if not isinstance(event, Token) or running.choice.finish:
            return None
        self.ticket.generated_tokens += 1
        parts = running.choice.feed(event)
        delta = Delta(running.index, finish=running.choice.finish)
        for kind, text, name in parts:
            if kind == "content":
                delta.content += text
            elif kind == "reasoning":
                delta.reasoning += text
            else:
                delta.calls.append(ToolCall(running.calls, name, text))
                running.calls += 1
        if event.logprobs and event.finish != "stop":
            delta.logprobs.append(event.logprobs)
        if delta.finish:
            self._inbox.close(event.id)
        return delta if parts or delta.finish or delta.logprobs else None
