"""What the clients ask of a model with random weights. Each workload returns a rate.

Text is random words of the made-up tokenizer, in which a word and a space are a token each. Answers
are sampled, since greedy text from random weights soon loops, which guessing would profit from.
Their lengths vary, so that requests end and arrive at different times. Every answer is checked to
have the length that was asked for.
"""

import json
import math
import random
import string
from collections.abc import Awaitable, Callable
from functools import partial

from bench.client import SAMPLED, Client, Failed, Messages, asking, timed

Workload = Callable[[Client, random.Random], Awaitable[float]]


def _text(pick: random.Random, tokens: int) -> str:
    return " ".join("".join(pick.choices(string.ascii_lowercase, k=2)) for _ in range(tokens // 2))


def _about(pick: random.Random, count: int) -> int:
    return pick.randint(count // 2, count * 3 // 2)


async def _answer(client: Client, messages: Messages, count: int) -> str:
    text = await client.chat(messages, count, **SAMPLED)
    # Each token of these models is a word of two to four letters.
    if client.exchanges[-1].finish != "length" or not 2 * count <= len(text) <= 4 * count:
        raise Failed(f"an answer of {count} tokens came as {text[:300]!r}")
    return text


async def chats(
    client: Client,
    pick: random.Random,
    *,
    clients: int,
    requests: int,
    prompt: int = 64,
    answer: int = 128,
    shared: int = 0,
) -> float:
    """Generated tokens a second. All prompts begin with `shared` tokens, and then differ."""
    system, counts = _text(pick, shared + 8), [_about(pick, answer) for _ in range(requests)]
    jobs = [partial(_answer, client, asking(_text(pick, prompt), system), n) for n in counts]
    seconds, _ = await timed(clients, jobs)
    return sum(counts) / seconds


async def agents(client: Client, pick: random.Random) -> float:
    """Eight agents share a prompt of 2,000 tokens, and each adds four results of a tool to it."""
    system = _text(pick, 2000)
    scripts = [
        [(_text(pick, _about(pick, 300)), _about(pick, 48)) for _ in range(4)] for _ in range(8)
    ]

    async def work(script: list[tuple[str, int]]) -> None:
        messages = [{"role": "system", "content": system}]
        for result, count in script:
            messages.append({"role": "user", "content": result})
            messages.append(
                {"role": "assistant", "content": await _answer(client, messages, count)}
            )

    seconds, _ = await timed(len(scripts), [partial(work, script) for script in scripts])
    return sum(count for script in scripts for _, count in script) / seconds


async def embeddings(
    client: Client, pick: random.Random, *, clients: int, requests: int, batch: int, length: int
) -> float:
    """Inputs a second."""

    async def embed(texts: list[str]) -> bytes:
        return await client.post("/v1/embeddings", {"input": texts})

    batches = [[_text(pick, _about(pick, length)) for _ in range(batch)] for _ in range(requests)]
    seconds, answers = await timed(clients, [partial(embed, texts) for texts in batches])
    vectors = [each["embedding"] for answer in answers for each in json.loads(answer)["data"]]
    if len(vectors) != requests * batch or any(abs(math.hypot(*v) - 1) > 0.01 for v in vectors):
        raise Failed("an embedding is missing, or is not a unit vector")
    return len(vectors) / seconds


_ONE_CLIENT = partial(chats, clients=1, requests=2)

# They run in this order on one server, so each finds the cache as those before left it.
GENERATING: dict[str, Workload] = {
    "1 client": _ONE_CLIENT,
    "8 clients": partial(chats, clients=8, requests=16),
    "64 clients": partial(chats, clients=64, requests=80, answer=64),
    "32 clients, 1,000-token prompts": partial(
        chats, clients=32, requests=32, prompt=1000, answer=64
    ),
    "16 clients, 6,000-token prompts": partial(
        chats, clients=16, requests=16, prompt=6000, answer=64
    ),
    "16 clients, a shared 4,000-token prefix": partial(
        chats, clients=16, requests=16, shared=4000, answer=64
    ),
    "8 agents, 4 turns each": agents,
    "1 client, after all of the above": _ONE_CLIENT,
}
EMBEDDING: dict[str, Workload] = {
    "1 client, one short input": partial(embeddings, clients=1, requests=300, batch=1, length=16),
    "64 clients, one short input": partial(
        embeddings, clients=64, requests=1000, batch=1, length=16
    ),
    "1 client, 64 short inputs": partial(embeddings, clients=1, requests=20, batch=64, length=16),
    "8 clients, 16 long inputs": partial(embeddings, clients=8, requests=40, batch=16, length=300),
}
WARM_UPS: dict[bool, Workload] = {
    False: partial(chats, clients=2, requests=2, prompt=600, answer=8),
    True: partial(embeddings, clients=2, requests=4, batch=8, length=100),
}
"""By whether the model embeds."""
