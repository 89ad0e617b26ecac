"""Embeddings, which come back as JSON numbers from every server."""

import json
from dataclasses import dataclass
from functools import partial

from bench.client import Client, Failed, timed
from bench.reference import check_vectors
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
        how = f"{self.batch} per request"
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
        batches = [inputs[n :: self.requests] for n in range(self.requests)]

        async def embed(batch: list[str]) -> tuple[list[str], bytes]:
            return batch, await client.post("/v1/embeddings", {"input": batch})

        seconds, responses = await timed(self.clients, [partial(embed, each) for each in batches])
        for batch, response in responses:
            vectors = [item["embedding"] for item in json.loads(response)["data"]]
            if len(vectors) != len(batch):
                raise Failed("some vectors are missing")
            client.embedded += zip(batch, vectors, strict=True)
        return len(inputs) / seconds

    def check(self, client: Client) -> None:
        check_vectors(self.settings().model, client.embedded)
