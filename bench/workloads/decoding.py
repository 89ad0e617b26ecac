"""Workloads where the time goes into writing answers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import jsonschema_rs

from bench.client import SAMPLED, Client, timed
from bench.running import Failed
from bench.servers import Settings
from bench.texts import Texts
from bench.workloads.base import Figure, Workload
from dev import models


@dataclass
class Throughput(Workload):
    """Each client asks a short question as soon as it has the answer to its last one."""

    title: str
    clients: int
    requests: int
    answer_tokens: int = 64
    arrival_seconds: float = 0.3
    model: Callable[[], Path] = models.chat
    cache: int = 16384
    stream: bool = True
    unit = "tokens/s"

    def settings(self) -> Settings:
        return Settings(self.model(), self.cache)

    async def measure(self, client: Client, texts: Texts) -> Figure:
        ask = partial(client.chat, stream=self.stream, **SAMPLED)
        counts = texts.lengths(self.requests, self.answer_tokens)
        jobs = [partial(ask, texts.question(), count) for count in counts]
        seconds, _ = await timed(self.clients, jobs, self.arrival_seconds)
        return Figure(client.generated() / seconds)


class Draft(Workload):
    """The answers are greedy, which is where a draft is most often right."""

    title = "SmolLM2-360M with the 135M as draft, 1 client"
    unit = "tokens/s"
    rounds = 2

    def settings(self) -> Settings:
        return Settings(models.larger_chat(), cache=1024, draft=models.chat())

    async def measure(self, client: Client, texts: Texts) -> Figure:
        jobs = [partial(client.chat, texts.question(), count) for count in texts.lengths(2, 96)]
        seconds, _ = await timed(1, jobs)
        return Figure(client.generated() / seconds)


class Editing(Workload):
    title = "Editing"
    unit = "tokens/s"

    async def measure(self, client: Client, texts: Texts) -> Figure:
        jobs = []
        for length in texts.lengths(3, 220):
            text = texts.passage(length + 40)
            text = text.partition(". ")[2] or text  # from the start of a sentence
            order = "Rewrite the text above, correcting any spelling mistakes."
            chat = texts.question(f"{text.replace(' the ', ' teh ', 2)}\n\n{order}")
            jobs.append(partial(client.chat, chat, length * 3 // 4))
        seconds, _ = await timed(1, jobs)
        return Figure(client.generated() / seconds)


_REQUEST_FIELDS = {
    "short_title": {"type": "string", "maxLength": 40},
    "kind_of_request": {"enum": ["story", "explanation", "advice", "description"]},
    "suitable_for_children": {"type": "boolean"},
    "minutes_to_answer": {"type": "integer", "minimum": 1, "maximum": 60},
    "main_keywords": {"type": "array", "items": {"type": "string", "maxLength": 16}, "maxItems": 3},
}
_REQUEST = {
    "type": "object",
    "properties": _REQUEST_FIELDS,
    "required": list(_REQUEST_FIELDS),
    "additionalProperties": False,
}


class Schema(Workload):
    title = "Output under a JSON Schema"
    unit = "answers/s"

    async def measure(self, client: Client, texts: Texts) -> Figure:
        wanted = {"type": "json_schema", "json_schema": {"name": "request", "schema": _REQUEST}}
        order = "Describe this request in JSON:"
        chats = [texts.question(f"{order} {texts.prompt()}") for _ in range(5)]
        jobs = [partial(client.chat, chat, 300, response_format=wanted) for chat in chats]
        seconds, answers = await timed(1, jobs)
        return Figure(len(answers) / seconds)

    def check(self, rounds: list[Client]) -> None:
        """The model alone would not write these answers, so they are held to their schema."""
        exchanges = [exchange for client in rounds for exchange in client.exchanges]
        titles = set()
        for exchange in exchanges:
            try:
                answer = json.loads(exchange.answer)
                jsonschema_rs.validate(_REQUEST, answer)
            except ValueError:
                raise Failed(f"this does not follow the schema: {exchange.answer!r}") from None
            titles.add(answer["short_title"].strip())
        # Empty or stock values meet a schema too, and are quicker to write.
        if 2 * len(titles - {""}) < len(exchanges):
            raise Failed(f"the answers say nothing of their requests: {sorted(titles)}")
