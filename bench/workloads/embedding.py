"""Embeddings, which come back as JSON numbers from both servers."""

from dataclasses import dataclass
from functools import partial

from bench.client import Client, timed
from bench.reference import check_vectors
from bench.servers import Settings
from bench.texts import Texts
from bench.workloads.base import Figure, Workload
from dev import models


class EmbeddingWorkload(Workload):
    def settings(self) -> Settings:
        return Settings(models.embedder(), cache=8192, embeds=True)

    async def warm_up(self, client: Client) -> None:
        await client.embed(["The weather is fine."])

    def check(self, rounds: list[Client]) -> None:
        pairs = [pair for client in rounds for pair in client.vectors()]
        check_vectors(self.settings().model, pairs)


@dataclass
class Embeddings(EmbeddingWorkload):
    clients: int
    batch: int
    length: int
    requests: int
    unit = "texts/s"

    def __post_init__(self) -> None:
        crowd = f", {self.clients} clients" if self.clients > 1 else ""
        self.title = f"Embeddings of about {self.length} tokens, {self.batch} per request{crowd}"

    async def measure(self, client: Client, texts: Texts) -> Figure:
        inputs = list(map(texts.passage, texts.lengths(self.requests * self.batch, self.length)))
        jobs = [partial(client.embed, inputs[n :: self.requests]) for n in range(self.requests)]
        seconds, _ = await timed(self.clients, jobs, arrival_seconds=0.02)
        return Figure(len(inputs) / seconds)
