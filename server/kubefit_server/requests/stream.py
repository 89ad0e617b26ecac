"""The one request type and the one event stream that both APIs translate."""

import os
import secrets
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

from msgspec import Struct

from kubefit_server.engine.messages import Event, GenerateSequence, Started, Token
from kubefit_server.metrics.counters import ServerMetrics
from kubefit_server.parsing.checking import Checker
from kubefit_server.parsing.choice import ChoiceParser, Finish
from kubefit_server.prompt.messages import Chat, Prompts
from kubefit_server.requests.inbox import Inbox
from kubefit_server.requests.memory_budget import Ticket

_TOKEN_BYTES = 16  # a token that was read: kept for resuming, and as text
_LOGPROBS_AS_JSON = 12  # times their packed size
# Proxies and clients drop a connection that stays silent, as one does while it is queued, or while
# its model writes a long tool call.
_KEEP_ALIVE_SECONDS = float(os.environ.get("KUBEFIT_KEEP_ALIVE_SECONDS", "10"))
_GATHERED = 32  # tokens of an answer that is not streamed; they cost less when read together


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


class Delta(Struct):
    """What one choice has gained."""

    index: int
    content: str = ""
    reasoning: str = ""
    calls: list[ToolCall] = []
    logprobs: list[bytes] = []
    """For each token, as `Token.logprobs`."""
    finish: Finish | None = None


@dataclass(slots=True)
class _Running:
    index: int
    choice: ChoiceParser
    counts_cache: bool
    calls: int = 0
    content: bytearray = field(default_factory=bytearray)
    """Kept only if it must meet a schema."""


class Answer:
    def __init__(
        self, inbox: Inbox, ticket: Ticket, metrics: ServerMetrics, checker: Checker | None = None
    ) -> None:
        self.dropped_messages = 0
        self._inbox, self.ticket, self._metrics = inbox, ticket, metrics
        self._checker = checker
        self._running: dict[int, _Running] = {}
        self._by_index: list[_Running] = []

    def add(self, order: GenerateSequence, choice: ChoiceParser, new_prompt: bool) -> None:
        if new_prompt:
            self.ticket.prompt_tokens += order.prompt.cells
            self._metrics.prompt_tokens.inc(order.prompt.cells)
        running = _Running(self.ticket.choices, choice, new_prompt)
        self._running[order.id] = running
        self._by_index.append(running)
        self.ticket.choices += 1
        self._inbox.submit(order)

    async def stream(self) -> AsyncIterator[list[Delta]]:
        """Gives no deltas now and then, as a sign of life."""
        self._inbox.wake_every(_KEEP_ALIVE_SECONDS)
        spoke_at = time.monotonic()
        while self._inbox.open:
            before = self.ticket.generated_tokens
            deltas = [delta for event in await self._inbox.take() if (delta := self._read(event))]
            if count := self.ticket.generated_tokens - before:
                self.ticket.grow(_TOKEN_BYTES * count)
                self._metrics.generated_tokens.inc(count)
                if not before:
                    self.ticket.first_token_at = time.monotonic()
                    self._metrics.first_token.observe(
                        self.ticket.first_token_at - self.ticket.arrived
                    )
            if self._checker:
                await self._check(self._checker, deltas)
            if deltas or time.monotonic() - spoke_at > _KEEP_ALIVE_SECONDS / 2:
                spoke_at = time.monotonic()
                yield deltas

    async def whole(self) -> list[Delta]:
        """The stream, joined."""
        wholes = [Delta(index) for index in range(self.ticket.choices)]
        texts = [(bytearray(), bytearray()) for _ in wholes]
        # A stop string must be seen at once, or the engine would write on past it.
        may_stop = any(running.choice.stops for running in self._running.values())
        async for deltas in self.stream():
            if self.ticket.first_token_at and not may_stop:
                self._inbox.gathers = _GATHERED
            for delta in deltas:
                whole, (content, reasoning) = wholes[delta.index], texts[delta.index]
                content += delta.content.encode()
                reasoning += delta.reasoning.encode()
                whole.calls += delta.calls
                whole.finish = delta.finish
                whole.logprobs += delta.logprobs
                if delta.logprobs:
                    self.ticket.grow(2 * sum(map(len, delta.logprobs)))
        if packed := sum(len(each) for whole in wholes for each in whole.logprobs):
            self.ticket.grow(_LOGPROBS_AS_JSON * packed)
            self._inbox.check()
        for whole, (content, reasoning) in zip(wholes, texts, strict=True):
            whole.content, whole.reasoning = content.decode(), reasoning.decode()
        return wholes

    async def _check(self, checker: Checker, deltas: list[Delta]) -> None:
        """Runs before the deltas are sent, so no client sees a bad call or a bad answer's end."""
        for delta in deltas:
            running = self._by_index[delta.index]
            if checker.reads_content:
                running.content += delta.content.encode()
            for call in delta.calls:
                await checker.check_call(call.name, call.arguments)
            if delta.finish:
                await checker.check_ending(running.choice, running.content)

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
        for part in parts:
            if part.kind == "content":
                delta.content += part.text
            elif part.kind == "reasoning":
                delta.reasoning += part.text
            else:
                delta.calls.append(ToolCall(running.calls, part.name, part.text))
                running.calls += 1
        if event.logprobs and event.finish != "stop":
            delta.logprobs.append(event.logprobs)
        if delta.finish:
            self._inbox.close(event.id)
        return delta if parts or delta.finish or delta.logprobs else None
