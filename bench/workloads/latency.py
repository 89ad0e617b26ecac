"""Workloads that time one wait."""

import asyncio
import itertools
import re
import time
from functools import partial

from bench import models as random_models
from bench.client import SAMPLED, Client, seconds_of, timed
from bench.servers import Settings
from bench.texts import Texts, asking
from bench.workloads.base import Figure, Workload
from dev import models


class WorstGap(Workload):
    """Three answers are streaming. A wait for the first token counts as a gap too."""

    title = "Worst gap between tokens while a 1,500-token prompt arrives"

    async def measure(self, client: Client, texts: Texts) -> Figure:
        gaps: list[float] = []

        async def stream(count: int) -> None:
            times = [time.perf_counter()]
            chat = texts.question()
            await client.chat(chat, count, lambda: times.append(time.perf_counter()), **SAMPLED)
            gaps.extend(b - a for a, b in itertools.pairwise(times))

        chat = asking("Sum this up.", texts.document(1500))
        streams = [partial(stream, count) for count in texts.lengths(3, 128, spread=0.2)]
        _, seconds = await asyncio.gather(
            timed(3, streams, arrival_seconds=0.2), seconds_of(partial(client.chat, chat, 1), 0.3)
        )
        return Figure(max(gaps), {"the prompt takes {:.1f}": seconds})


class Start(Workload):
    """kubefit's rehearsal of its worst step, which llama-server has no like of, is left out."""

    title = "Start to first token"
    times_the_start = True

    def settings(self) -> Settings:
        return Settings(models.chat(), cache=8192)

    async def measure(self, client: Client, texts: Texts) -> Figure:
        await client.chat(texts.question(), 1)
        seconds = time.perf_counter() - client.server.started_at
        async with client.session.get("/metrics") as response:
            verifying = re.search(r'phase="verify"} (\S+)', await response.text())
        if not verifying:
            return Figure(seconds)
        check = float(verifying[1])
        return Figure(seconds - check, {"and {:.2f} to check that it fits": check})


class Growth(Workload):
    """On a model that costs next to nothing."""

    title = "Tiny model, time added by a prompt of 20,000 tokens in place of 2,000"

    def settings(self) -> Settings:
        return Settings(random_models.costless(), cache=24576, context=24576)

    async def measure(self, client: Client, texts: Texts) -> Figure:
        chats = [asking(" ".join(texts.documents(count, 2000))) for count in (1, 10)]
        short, long = [await seconds_of(partial(client.chat, chat, 64)) for chat in chats]
        return Figure(long - short)
