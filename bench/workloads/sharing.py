"""Workloads where prompts have much in common, or compete for the cache."""

import itertools
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from bench.client import SAMPLED, Client, asking, timed
from bench.servers import Settings
from bench.texts import Texts
from bench.workloads.base import Workload
from bench.workloads.turns import take_turns
from dev import models


@dataclass
class ColdPrefix(Workload):
    length: int
    model: Callable[[], Path] = models.chat

    def __post_init__(self) -> None:
        subject = "" if self.model is models.chat else "Larger model, "
        self.title = f"{subject}8 clients on one new {self.length:,}-token prefix"

    def settings(self) -> Settings:
        # One slot computes the prefix once.
        hints = ("--parallel", "1")
        return Settings(self.model(), 8, self.length + 256, 8 * (self.length + 256), hints=hints)

    async def measure(self, client: Client, texts: Texts) -> float:
        (shared,) = texts.documents(1, self.length)
        jobs = [partial(client.chat, asking(prompt, shared), 32) for prompt in texts.prompts[:8]]
        return (await timed(8, jobs))[0]


class Agents(Workload):
    title = "Agents: 32 conversations of 6 requests, 8 at a time"
    counts_prompt_tokens = True

    def settings(self) -> Settings:
        return Settings(models.chat(), 8, 1024, 16384)

    async def measure(self, client: Client, texts: Texts) -> float:
        pieces = texts.documents(30 + 32 * 5, 12)
        tools, results = " ".join(pieces[:30]), (f"Result: {piece}" for piece in pieces[30:])
        chats = [asking(prompt, f"These are your tools. {tools}") for prompt in texts.prompts[:32]]
        return await take_turns(chats, partial(client.chat, count=12), results, turns=6, clients=8)


class Documents(Workload):
    title = "48 questions over 12 documents, some popular"
    counts_prompt_tokens = True

    def settings(self) -> Settings:
        return Settings(models.chat(), 4, 1024, 8192)

    async def measure(self, client: Client, texts: Texts) -> float:
        documents, chance = texts.documents(12, 400), random.Random(0)
        asked = documents + chance.choices(documents, [1 / rank for rank in range(1, 13)], k=36)
        chance.shuffle(asked)
        chats = [asking(texts.prompts[n % 32], document) for n, document in enumerate(asked)]
        return (await timed(4, [partial(client.chat, chat, 16) for chat in chats]))[0]


class Rotation(Workload):
    """Each conversation has left the cache by the time of its next turn."""

    title = "12 conversations in rotation that overflow the KV cache"
    counts_prompt_tokens = True

    def settings(self) -> Settings:
        return Settings(models.chat(), 2, 1024, 2048)

    async def measure(self, client: Client, texts: Texts) -> float:
        chats = map(asking, texts.prompts, texts.documents(12, 400))
        replies = itertools.repeat("Go on, please.")
        return await take_turns(chats, partial(client.chat, count=12), replies, turns=4, clients=2)


class Evicting(Workload):
    """What parking costs where nothing comes back."""

    title = "24 unrelated 250-token prompts that overflow the KV cache"

    def settings(self) -> Settings:
        return Settings(models.chat(), 2, 1024, 2048)

    async def measure(self, client: Client, texts: Texts) -> float:
        chats = [asking(document) for document in texts.documents(24, 250)]
        return (await timed(2, [partial(client.chat, chat, 12) for chat in chats]))[0]


class Choices(Workload):
    """A server that takes a smaller `n` is sent several requests at once."""

    title = "`n=8` on a 1,500-token prompt"

    def settings(self) -> Settings:
        return Settings(models.chat(), 8, 2048, 16384)

    async def measure(self, client: Client, texts: Texts) -> float:
        chat, n = (
            asking(texts.prompts[0], *texts.documents(1, 1500)),
            client.server.launch.most_choices,
        )
        jobs = [
            partial(client.chat, chat, 48, None, **SAMPLED | {"n": n, "seed": s})
            for s in range(0, 8, n)
        ]
        return (await timed(8, jobs))[0]


class MixedLengths(Workload):
    """The cache holds one long request and some short ones, but not two long ones."""

    title = "Mixed lengths in a KV cache of 2,048 tokens"

    def settings(self) -> Settings:
        return Settings(models.chat(), 8, 2048, 2048)

    async def measure(self, client: Client, texts: Texts) -> float:
        chats = [asking(prompt) for prompt in texts.prompts[:24]]
        for place, document in zip((6, 9), texts.documents(2, 1100), strict=True):
            chats[place] = asking(texts.prompts[place], document)
        return (await timed(8, [partial(client.chat, chat, 96) for chat in chats]))[0]
