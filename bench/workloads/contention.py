"""Workloads where a request competes: with a large request, or with another process."""

import asyncio
import os
import subprocess
import sys
from abc import abstractmethod
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial

from bench.client import SAMPLED, Client, seconds_of, timed
from bench.texts import Texts, asking
from bench.workloads.base import Figure, Workload
from bench.workloads.embedding import EmbeddingWorkload

Request = Callable[[], Awaitable[object]]


class Behind(Workload):
    """The figure is the time of a small request that is sent while a large one runs.

    A large request of the same size is timed alone first. The small one is sent after a tenth of
    that time, when the large one has surely begun and most of it is still to come.
    """

    rounds = 2

    @abstractmethod
    def large(self, client: Client, texts: Texts) -> Request: ...

    def small(self, client: Client, texts: Texts) -> Request:
        return partial(client.chat, texts.question(), 8)

    async def measure(self, client: Client, texts: Texts) -> Figure:
        alone = await seconds_of(self.large(client, texts))
        large, small = await asyncio.gather(
            seconds_of(self.large(client, texts)), seconds_of(self.small(client, texts), alone / 10)
        )
        notes = {"{:.0%} of the large one's time": small / large}
        notes["which changes by {:+.0%}"] = large / alone - 1
        return Figure(small, notes)


class BehindPrompt(Behind):
    title = "A small request behind a 2,500-token prompt"

    def large(self, client: Client, texts: Texts) -> Request:
        return partial(client.chat, asking("Sum this up.", texts.document(2500)), 8)


class BehindChoices(Behind):
    title = "A small request behind `n: 64`"

    def large(self, client: Client, texts: Texts) -> Request:
        return partial(client.chat, texts.question(), 32, n=64, **SAMPLED)


class BehindEmbedding(Behind, EmbeddingWorkload):
    title = "A small embedding behind one of 128 inputs"
    rounds = 3

    def large(self, client: Client, texts: Texts) -> Request:
        return partial(client.embed, list(map(texts.passage, texts.lengths(128, 100))))

    def small(self, client: Client, texts: Texts) -> Request:
        return partial(client.embed, [texts.passage(16)])


class Neighbour(Workload):
    """The idle speed is taken first, so a server has to notice the neighbour while it is timed."""

    title = "1 client, while a neighbour spins on one of the cores"
    unit = "tokens/s"

    async def measure(self, client: Client, texts: Texts) -> Figure:
        async def speed() -> float:
            before = client.generated()
            jobs = [partial(client.chat, texts.question(), 64, **SAMPLED) for _ in range(2)]
            seconds, _ = await timed(1, jobs)
            return (client.generated() - before) / seconds

        idle = await speed()
        with _spinning():
            busy = await speed()
        return Figure(busy, {"{:.0%} of its idle speed": busy / idle})


@contextmanager
def _spinning() -> Iterator[None]:
    """The neighbour has a session of its own, as each server has, since Linux may share by that."""
    program = f"import os\nprint(flush=True)\nwhile os.getppid() == {os.getpid()}: pass"
    command = [sys.executable, "-S", "-c", program]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as neighbour:
        try:
            os.sched_setaffinity(neighbour.pid, {max(os.sched_getaffinity(0))})
            assert neighbour.stdout
            neighbour.stdout.readline()
            yield
        finally:
            neighbour.kill()
