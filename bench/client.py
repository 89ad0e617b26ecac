"""The benchmark's client. It shares the server's cores, so it parses an answer only at its end."""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, TypeVar

import aiohttp

from bench.running import MODEL_NAME, Running
from bench.texts import tokens

T = TypeVar("T")
Messages = list[dict[str, str]]

SYSTEM = "You are a helpful assistant."
GREEDY = {"temperature": 0}
# Everything is stated, since the servers' defaults differ.
SAMPLED: dict[str, Any] = {"temperature": 0.8, "top_p": 0.9, "top_k": 40, "min_p": 0, "seed": 1}


class Failed(Exception):
    """The server did not answer a request, or answered it wrongly."""


@dataclass(frozen=True)
class Exchange:
    prompt: str
    """With the chat template applied."""
    answer: str
    finish: str
    most_tokens: int
    greedy: bool


def asking(question: str, system: str = SYSTEM) -> Messages:
    return [{"role": "system", "content": system}, {"role": "user", "content": question}]


def _rendered(messages: Messages) -> str:
    """As SmolLM2's template does it. Every model here has that template."""
    turns = (f"<|im_start|>{m['role']}\n{m['content']}<|im_end|>\n" for m in messages)
    return "".join(turns) + "<|im_start|>assistant\n"


@dataclass
class Client:
    server: Running
    session: aiohttp.ClientSession
    exchanges: list[Exchange] = field(default_factory=list)
    """Every answer of `chat`, to be checked once the clock has stopped."""
    embedded: list[tuple[str, list[float]]] = field(default_factory=list)
    """Each text and its vector, likewise."""
    computed: int = 0
    """Prompt tokens that the server says it did not have cached."""

    async def chat(
        self,
        messages: Messages,
        count: int,
        on_data: Callable[[], None] | None = None,
        **fields: Any,
    ) -> str:
        """The answer's text; with `n`, that of the last choice."""
        body = {"messages": messages, "max_tokens": count, "repeat_penalty": 1, "stream": True}
        body |= GREEDY | fields
        if body["stream"]:
            body["stream_options"] = {"include_usage": True}
        data = await self.post("/v1/chat/completions", body, on_data)
        lines = [line[6:] for line in data.splitlines() if line.startswith(b"data: {")]
        events = [json.loads(line) for line in (lines if body["stream"] else [data])]
        choices = [choice for event in events for choice in event.get("choices", [])]
        ends = [choice for choice in choices if choice.get("finish_reason")]
        if len(ends) != fields.get("n", 1) or any("error" in event for event in events):
            raise Failed(data[-200:])
        if usage := events[-1].get("usage"):
            cached = usage.get("prompt_tokens_details", {}).get("cached_tokens", 0)
            self.computed += usage["prompt_tokens"] - cached
        kind, greedy = "delta" if body["stream"] else "message", not body["temperature"]
        for end in ends:
            parts = (choice[kind] for choice in choices if choice["index"] == end["index"])
            answer = "".join(part.get("content") or "" for part in parts)
            exchange = Exchange(_rendered(messages), answer, end["finish_reason"], count, greedy)
            self.exchanges.append(exchange)
        return answer

    async def post(
        self, path: str, body: dict[str, Any], on_data: Callable[[], None] | None = None
    ) -> bytes:
        parts = []
        try:
            async with self.session.post(path, json={"model": MODEL_NAME} | body) as response:
                async for part in response.content.iter_any():
                    parts.append(part)
                    if on_data:
                        on_data()
        except aiohttp.ClientError as error:
            raise Failed(repr(error)) from error
        if not response.ok:
            raise Failed(b"".join(parts)[:200])
        return b"".join(parts)

    def distinct_tokens(self) -> int:
        """In all prompts so far, with each prefix counted once."""
        tree: dict[int, Any] = {}
        count = 0
        for exchange in self.exchanges:
            node = tree
            for token in tokens(exchange.prompt):
                count += token not in node
                node = node.setdefault(token, {})
        return count


async def timed(clients: int, jobs: Iterable[Callable[[], Awaitable[T]]]) -> tuple[float, list[T]]:
    """Seconds for `clients` to get through the jobs, each taking the next when it is free."""
    pending, results = iter(jobs), []

    async def work() -> None:
        for job in pending:
            results.append(await job())

    start = time.perf_counter()
    ends = await asyncio.gather(*(work() for _ in range(clients)), return_exceptions=True)
    if error := next((end for end in ends if end), None):
        raise error
    return time.perf_counter() - start, results
