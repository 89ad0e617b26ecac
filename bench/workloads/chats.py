"""Everyday traffic: conversations that have nothing in common, and come and go as they please."""

from dataclasses import dataclass
from functools import partial

from bench.client import SAMPLED, Client, timed
from bench.servers import Settings
from bench.texts import Texts
from bench.workloads.base import Figure, Workload
from dev import models


@dataclass
class Chats(Workload):
    """Answers are sampled: a small model's greedy text loops, which would reward speculation."""

    title: str
    clients: int
    system_tokens: int = 560  # about 450 words
    system_spread: float = 0.1
    exchanges: int = 3
    answer_tokens: int = 56
    arrival_seconds: float = 3
    cache: int = 16384
    unit = "tokens/s"
    rounds = 2

    def settings(self) -> Settings:
        return Settings(models.chat(), self.cache)

    async def measure(self, client: Client, texts: Texts) -> Figure:
        async def converse(system: str, script: list[tuple[str, int]]) -> None:
            chat = [{"role": "system", "content": system}]
            for prompt, count in script:
                chat.append({"role": "user", "content": prompt})
                answer = await client.chat(chat, count, **SAMPLED)
                chat.append({"role": "assistant", "content": answer})

        counts = texts.lengths(self.clients * self.exchanges, self.answer_tokens, spread=0.7)
        turns = [(texts.prompt(), count) for count in counts]
        systems = texts.documents(self.clients, self.system_tokens, self.system_spread)
        jobs = [partial(converse, s, turns[n :: self.clients]) for n, s in enumerate(systems)]
        seconds, _ = await timed(self.clients, jobs, self.arrival_seconds)
        return Figure(client.generated() / seconds)
