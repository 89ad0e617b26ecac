"""Workloads that time one wait."""

import asyncio
import itertools
import re
import time
from functools import partial

from bench import models as random_models
from bench.client import Client, asking, timed
from bench.servers import Settings
from bench.texts import Texts
from bench.workloads.base import Workload
from dev import models


class WorstGap(Workload):
    """Three answers are streaming. A wait for the first token counts as a gap too."""

    title = "Worst gap between tokens while a 2,000-token prompt arrives"

    def settings(self) -> Settings:
        return Settings(models.chat(), 4, 2304, 9216, hints=("--batch-size", "128"))

    async def measure(self, client: Client, texts: Texts) -> float:
        arrivals = [[time.perf_counter()] for _ in range(3)]

        async def stream(prompt: str, times: list[float]) -> None:
            await client.chat(asking(prompt), 128, lambda: times.append(time.perf_counter()))

        async def intrude() -> None:
            await asyncio.sleep(0.3)
            await client.chat(asking("Sum this up.", *texts.documents(1, 2000)), 1)

        streams = [partial(stream, *each) for each in zip(texts.prompts, arrivals, strict=False)]
        await timed(4, [*streams, partial(intrude)])
        return max(b - a for times in arrivals for a, b in itertools.pairwise(times))


class Start(Workload):
    """kubefit's rehearsal of its worst step, which the others have no like of, is left out."""

    title = "Start to first token"

    def settings(self) -> Settings:
        return Settings(models.chat(), 1, 8192, 8192)

    async def warm_up(self, client: Client) -> None:
        pass

    async def measure(self, client: Client, texts: Texts) -> float:
        await client.chat(asking(texts.prompts[0]), 1)
        seconds = time.perf_counter() - client.server.started_at
        async with client.session.get("/metrics") as response:
            verifying = re.search(r'phase="verify"} (\S+)', await response.text())
        return seconds - (float(verifying[1]) if verifying else 0)


class Growth(Workload):
    """On a model that costs next to nothing."""

    title = "Time added by a prompt of 20,000 tokens in place of 2,000"

    def settings(self) -> Settings:
        return Settings(random_models.costless(), 1, 24576, 24576)

    async def measure(self, client: Client, texts: Texts) -> float:
        parts = texts.documents(10, 2000)
        chats = asking(f"One: {parts[0]}"), asking(f"All: {' '.join(parts)}")
        short, long = [(await timed(1, [partial(client.chat, chat, 64)]))[0] for chat in chats]
        return long - short
