"""Embeddings, which come back as JSON numbers from every server."""

import json
from dataclasses import dataclass
from functools import partial

from bench.client import Client, Failed, timed
from bench.servers import Settings
from bench.texts import Texts
from bench.workloads.base import Workload
from dev import models


@dataclass
class Embeddings(Workload):
    clients: int
    batch: int
    length: int
    requests: int
    unit = "texts/s"

    def __post_init__(self) -> None:
        how = f"{self.batch} a request" if self.batch > 1 else "singly"
        crowd = f", {self.clients} clients" if self.clients > 1 else ""
        self.title = f"Embeddings of {self.length} tokens, {how}{crowd}"

    def settings(self) -> Settings:
        return Settings(
            models.embedder(), max(self.clients, min(self.batch, 16)), 512, 8192, embeds=True
        )

    async def warm_up(self, client: Client) -> None:
        await client.post("/v1/embeddings", {"input": "The weather is fine."})

    async def measure(self, client: Client, texts: Texts) -> float:
        inputs = texts.documents(self.requests * self.batch, self.length)
        bodies = [{"input": inputs[n :: self.requests]} for n in range(self.requests)]
        jobs = [partial(client.post, "/v1/embeddings", body) for body in bodies]
        seconds, responses = await timed(self.clients, jobs)
        if sum(len(json.loads(response)["data"]) for response in responses) != len(inputs):
            raise Failed("some vectors are missing")
        return len(inputs) / seconds
