"""The benchmark takes no figure from wrong answers."""

import asyncio
import json
from dataclasses import replace

import pytest

from bench.client import SAMPLED, Client, Exchange, connected
from bench.reference import check_exchanges, check_vectors
from bench.running import MODEL_NAME, Failed, Running
from bench.texts import asking
from bench.workloads import WORKLOADS
from dev import models
from tests.server.conftest import start

pytestmark = pytest.mark.slow


def test_a_servers_answers_pass_and_swapped_or_shortened_ones_fail():
    async def exchanges(url):
        async with connected(Running(url, 0)) as client:
            await client.chat(asking("How does bread rise?"), 16)
            await client.chat(asking("Tell me about Mars."), 16, stream=False, n=2, **SAMPLED)
            return client.exchanges

    with start(models.chat(), context=256, aliases=[MODEL_NAME]) as server:
        bread, *mars = asyncio.run(exchanges(server.ready().url))
    assert len(mars) == 2
    check_exchanges(models.chat(), [bread, *mars])

    start_of_it = " ".join(bread.answer.split()[:2])
    for wrong in (
        replace(bread, answer=mars[0].answer),
        replace(mars[0], answer=" ".join(reversed(mars[0].answer.split()))),
        replace(bread, answer=start_of_it),
        replace(bread, answer=start_of_it, finish="stop"),
    ):
        with pytest.raises(Failed):
            check_exchanges(models.chat(), [wrong])


def test_a_servers_vectors_pass_and_swapped_or_empty_ones_fail():
    texts = ["Bread rises slowly.", "Mars is red."]
    with start(models.embedder()) as server:
        items = server.ready().openai.embeddings.create(model="test", input=texts).data
    vectors = [item.embedding for item in items]
    check_vectors(models.embedder(), list(zip(texts, vectors, strict=True)))
    for wrong in (vectors[1], [0.0] * len(vectors[0])):
        with pytest.raises(Failed):
            check_vectors(models.embedder(), [(texts[0], wrong)])


@pytest.mark.parametrize("fault", [{"minutes_to_answer": 0}, {"short_title": ""}])
def test_answers_under_a_schema_must_meet_it_and_say_something(fault):
    def check(answer):
        exchanges = [Exchange("", json.dumps(answer), "stop", 300, True)]
        WORKLOADS["schema"].check([Client(None, None, exchanges)])

    right = {"short_title": "Bread", "kind_of_request": "advice", "suitable_for_children": True}
    right |= {"minutes_to_answer": 5, "main_keywords": []}
    check(right)
    with pytest.raises(Failed):
        check(right | fault)
