"""Workloads on models that need checkpoints to reuse a prefix. Their weights are random."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.client import SAMPLED, Client, timed
from bench.servers import Settings
from bench.texts import Messages, Texts, asking
from bench.workloads.base import Figure, Workload
from bench.workloads.turns import take_turns


@dataclass
class Reasoning(Workload):
    """Each answer comes back without its first half, as one does without its reasoning."""

    subject: str
    model: Callable[[], Path]
    counts_prompt_tokens = True

    def __post_init__(self) -> None:
        self.title = f"{self.subject}: 16 conversations on one 1,000-token prompt"

    def settings(self) -> Settings:
        return Settings(self.model())

    async def measure(self, client: Client, texts: Texts) -> Figure:
        async def answer(chat: Messages, count: int) -> str:
            words = (await client.chat(chat, count, **SAMPLED)).split()
            return " ".join(words[len(words) // 2 :])

        tools = f"These are your tools. {texts.document(1000)}"
        chats = [asking(texts.prompt(), tools) for _ in range(16)]
        results = list(map(texts.passage, texts.lengths(16 * 3, 50)))
        counts = texts.lengths(16 * 4, 24)
        return Figure(await take_turns(chats, answer, results, counts, clients=8))


@dataclass
class Unrelated(Workload):
    """What checkpoints cost where none is ever used."""

    subject: str
    model: Callable[[], Path]

    def __post_init__(self) -> None:
        self.title = f"{self.subject}: 32 unrelated prompts, 8 at a time"

    def settings(self) -> Settings:
        return Settings(self.model())

    async def measure(self, client: Client, texts: Texts) -> Figure:
        asked = zip(texts.documents(32, 200, spread=0.5), texts.lengths(32, 24), strict=True)
        jobs = [partial(client.chat, asking(text), count, **SAMPLED) for text, count in asked]
        seconds, _ = await timed(8, jobs, arrival_seconds=0.1)
        return Figure(seconds)
