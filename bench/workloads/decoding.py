"""Workloads where the time goes into writing answers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import jsonschema_rs

from bench import models as random_models
from bench.client import SAMPLED, Client, Failed, asking, timed
from bench.servers import Settings
from bench.texts import Texts, tokens
from bench.workloads.base import Workload
from dev import models


@dataclass
class Throughput(Workload):
    """No prompt is used twice."""

    clients: int
    requests: int
    sampling: dict[str, Any]
    model: Callable[[], Path] = models.chat
    answer_tokens: int = 96
    unit = "tokens/s"

    def __post_init__(self) -> None:
        kind = "top-p" if self.sampling["temperature"] else "greedy"
        subject = "Unrelated prompts" if self.model is models.chat else "Larger model"
        self.title = f"{subject}, {self.clients} client{'s' * (self.clients > 1)}, {kind}"

    def settings(self) -> Settings:
        return Settings(self.model(), self.clients, context=512, cache=8192)

    async def measure(self, client: Client, texts: Texts) -> float:
        ask = partial(client.chat, count=self.answer_tokens, **self.sampling)
        jobs = [partial(ask, asking(prompt)) for prompt in texts.prompts[: self.requests]]
        seconds, answers = await timed(self.clients, jobs)
        # Counted here, the same way for all: not every server reports usage in a stream.
        return sum(len(tokens(answer)) for answer in answers) / seconds


class Costless(Workload):
    """The servers' own work for each request and token, which a fast GPU would lay bare."""

    title = "Tiny model, 16 clients, not streamed"
    unit = "tokens/s"

    def settings(self) -> Settings:
        return Settings(random_models.costless(), 16, context=512, cache=8192)

    async def measure(self, client: Client, texts: Texts) -> float:
        ask = partial(client.chat, count=128, stream=False, **SAMPLED)
        seconds, answers = await timed(16, [partial(ask, asking(p)) for p in texts.prompts])
        return sum(len(tokens(answer)) for answer in answers) / seconds


class Editing(Workload):
    title = "Editing: output that mostly repeats the prompt"
    unit = "tokens/s"

    def settings(self) -> Settings:
        return Settings(models.chat(), 1, 1024, 8192, hints=("--spec-type", "ngram-simple"))

    async def measure(self, client: Client, texts: Texts) -> float:
        order = "\n\nRewrite the text above, correcting any spelling mistakes."
        drafts = [text.partition(". ")[2] for text in texts.documents(4, 280)]
        chats = [asking(draft.replace(" the ", " teh ", 2) + order) for draft in drafts]
        seconds, answers = await timed(1, [partial(client.chat, chat, 200) for chat in chats])
        return sum(len(tokens(answer)) for answer in answers) / seconds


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

    def settings(self) -> Settings:
        return Settings(models.chat(), 1, 512, 8192)

    async def measure(self, client: Client, texts: Texts) -> float:
        wanted: dict[str, Any] = {"type": client.server.launch.schema_type, "schema": _REQUEST}
        wanted["json_schema"] = {"name": "request", "schema": _REQUEST}
        chats = [asking(f"Describe this request in JSON: {prompt}") for prompt in texts.prompts[:8]]
        jobs = [partial(client.chat, chat, 300, response_format=wanted) for chat in chats]
        seconds, answers = await timed(1, jobs)
        return len(answers) / seconds

    def check(self, client: Client) -> None:
        """The model alone would not write these answers, so they are held to their schema."""
        titles = set()
        for exchange in client.exchanges:
            try:
                answer = json.loads(exchange.answer)
                jsonschema_rs.validate(_REQUEST, answer)
            except ValueError:
                raise Failed(f"this does not follow the schema: {exchange.answer!r}") from None
            titles.add(answer["short_title"].strip())
        # Empty or stock values meet a schema too, and are quicker to write.
        if 2 * len(titles - {""}) < len(client.exchanges):
            raise Failed(f"the answers say nothing of their requests: {sorted(titles)}")
