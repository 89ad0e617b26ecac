"""Workloads on models that need checkpoints to reuse a prefix. Their weights are random."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.client import SAMPLED, Client, Messages, asking, timed
from bench.models import hybrid, sliding_window
from bench.servers import Settings
from bench.texts import Texts
from bench.workloads.base import Workload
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
        return Settings(self.model(), 8, 2048, 16384)

    async def measure(self, client: Client, texts: Texts) -> float:
        pieces = texts.documents(20 + 16 * 3, 50)
        tools, results = " ".join(pieces[:20]), iter(pieces[20:])
        chats = [asking(prompt, f"These are your tools. {tools}") for prompt in texts.prompts[:16]]

        async def answer(chat: Messages) -> str:
            words = (await client.chat(chat, 24, None, **SAMPLED)).split()
            return " ".join(words[len(words) // 2 :])

        return await take_turns(chats, answer, results, turns=4, clients=8)


@dataclass
class Unrelated(Workload):
    """What checkpoints cost where none is ever used."""

    subject: str
    model: Callable[[], Path]

    def __post_init__(self) -> None:
        self.title = f"{self.subject}: 16 unrelated 200-token prompts, 8 at a time"

    def settings(self) -> Settings:
        return Settings(self.model(), 8, 2048, 16384)

    async def measure(self, client: Client, texts: Texts) -> float:
        chats = [asking(document) for document in texts.documents(16, 200)]
        return (await timed(8, [partial(client.chat, c, 24, None, **SAMPLED) for c in chats]))[0]


STATEFUL: dict[str, Workload] = {
    "window-turns": Reasoning("Sliding window", sliding_window),
    "window-unrelated": Unrelated("Sliding window", sliding_window),
    "hybrid-turns": Reasoning("Hybrid", hybrid),
    "hybrid-unrelated": Unrelated("Hybrid", hybrid),
}
