"""What the clients ask for, and how the answers become one figure."""

import asyncio
import functools
import json
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import aiohttp
from llama_cpp import Llama

from bench.servers import MODEL_NAME, Settings
from dev import models
from kubefit_core.llama import library

PROMPTS = Path(__file__).with_name("prompts.txt").read_text().splitlines()
_WARM_UP = "Say a few words about the weather."


class Workload(Protocol):
    @property
    def title(self) -> str:
        """Names the figure and its unit. More is better."""

    def settings(self, threads: int) -> Settings: ...

    async def measure(self, url: str) -> float: ...


@dataclass(frozen=True)
class Throughput:
    """Each client streams its answers one after another. No prompt is used twice."""

    clients: int
    requests_each: int
    answer_tokens: int = 128

    @property
    def title(self) -> str:
        return f"Tokens/s, {self.clients} client{'s' if self.clients > 1 else ''}"

    def settings(self, threads: int) -> Settings:
        return Settings(models.chat(), threads, concurrency=16, context=1024)

    async def measure(self, url: str) -> float:
        prompts = PROMPTS[: self.clients * self.requests_each]
        shares = [prompts[client :: self.clients] for client in range(self.clients)]
        async with aiohttp.ClientSession(url, raise_for_status=True) as session:
            await _ask(session, [_WARM_UP], 16)
            start = time.perf_counter()
            answers = await asyncio.gather(
                *(_ask(session, share, self.answer_tokens) for share in shares)
            )
            seconds = time.perf_counter() - start
        # Parsed only now: the client shares its cores with the server.
        return sum(_count_tokens(_text(stream)) for each in answers for stream in each) / seconds


WORKLOADS: dict[str, Workload] = {
    "one": Throughput(clients=1, requests_each=4),
    "sixteen": Throughput(clients=16, requests_each=2),
}


async def _ask(session: aiohttp.ClientSession, prompts: Sequence[str], tokens: int) -> list[bytes]:
    streams = []
    for prompt in prompts:
        request = {
            "model": MODEL_NAME,
            "messages": [{"role": "user", "content": prompt}],
            "max_tokens": tokens,
            "temperature": 0,
            "repeat_penalty": 1,  # off, which is not every server's default
            "stream": True,
        }
        async with session.post("/v1/chat/completions", json=request) as response:
            streams.append(await response.read())
    return streams


def _text(stream: bytes) -> str:
    events = [json.loads(line[6:]) for line in stream.splitlines() if line.startswith(b"data: {")]
    choices = [choice for event in events for choice in event.get("choices", [])]
    if not any(choice.get("finish_reason") for choice in choices):
        raise RuntimeError(f"An answer broke off: {stream[-300:]!r}")
    return "".join(choice["delta"].get("content") or "" for choice in choices)


def _count_tokens(text: str) -> int:
    """Counted here, the same way for every server: not all of them report usage in a stream."""
    return len(_tokenizer().tokenize(text.encode(), add_bos=False))


@functools.cache
def _tokenizer() -> Llama:
    library.start()
    return Llama(str(models.chat()), vocab_only=True, verbose=False)
