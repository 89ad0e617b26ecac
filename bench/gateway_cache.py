"""Prompt tokens computed by two replicas whose caches each hold half of the conversations."""

import asyncio
import random
import string
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import aiohttp

from bench.client import timed
from dev import api_server, tiny
from dev.gateway import KEY, Gateway
from dev.serving import Server, cpu_plan, eventually
from kubefit_core.spec import ModelSpec

_CONVERSATIONS, _TURNS, _CLIENTS, _SEEDS = 32, 10, 4, 5
# A token is a byte. With the template and the answers, a conversation ends at about 1,024.
_SYSTEM, _OPENING, _QUESTION, _ANSWER = 64, 600, 10, 6
_LENGTH = 1024


async def computed(url: Callable[[], str], seed: str, shuffled: bool) -> tuple[int, int]:
    """The prompt tokens that were not cached, and the mean length that conversations reach."""
    chance, total, lengths = random.Random(seed), 0, {}

    def said(role: str, length: int) -> dict[str, str]:
        return {"role": role, "content": "".join(chance.choices(string.ascii_letters, k=length))}

    system = said("system", _SYSTEM)
    chats = [[system] for _ in range(_CONVERSATIONS)]
    async with aiohttp.ClientSession(headers={"Authorization": f"Bearer {KEY}"}) as session:

        async def turn(chat: list[dict[str, str]]) -> None:
            nonlocal total
            chat.append(said("user", _QUESTION if chat[1:] else _OPENING))
            body = {"model": "bench", "messages": chat, "max_tokens": _ANSWER, "temperature": 0}
            async with session.post(f"{url()}/v1/chat/completions", json=body) as response:
                answer = await response.json()
            chat.append(answer["choices"][0]["message"])
            usage = answer["usage"]
            assert len(chat[-1]["content"]) >= usage["completion_tokens"] == _ANSWER, answer
            total += usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
            lengths[id(chat)] = usage["total_tokens"]

        for _ in range(_TURNS):
            if shuffled:
                chance.shuffle(chats)
            await timed(_CLIENTS, [partial(turn, chat) for chat in chats])
    return total, sum(lengths.values()) // len(lengths)


def compare(cluster: api_server.ApiServer, gateway: Gateway) -> Iterator[tuple[str, str]]:
    """A Service picks a replica at random for each connection, whichever conversation uses it."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = tiny.make("dense", folder, layers=1, width=32, heads=1, kv_heads=1, ffn=32)
        half = _CONVERSATIONS // 2
        sizes = {"context": 2 * _LENGTH, "cache_tokens": half * _LENGTH, "concurrency": half}
        spec = ModelSpec.model_validate({"model": str(model), "placement": "cpu", "cpu": 1} | sizes)
        plan = cpu_plan(spec)
        servers = [stack.enter_context(Server.as_pod("bench", spec, plan)) for _ in range(2)]
        urls = [server.ready().url for server in servers]
        pods = [api_server.pod(f"bench-{n}", "bench", url) for n, url in enumerate(urls)]
        cluster.put("cache", api_server.model("bench", plan), *pods)
        eventually(lambda: "bench" in gateway.http.get("/cache/api/ps").text)
        ways: dict[str, Callable[[], str]] = {
            "service": partial(random.Random(0).choice, urls),
            "gateway": lambda: f"{gateway.url}/cache",
        }
        for shuffled, order in ((True, "in random order"), (False, "in strict rotation")):
            counts: dict[str, list[int]] = {way: [] for way in ways}
            for seed in range(_SEEDS):
                for way, url in ways.items():
                    count, length = asyncio.run(computed(url, f"{way} {order} {seed}", shuffled))
                    counts[way].append(count)
            ours, theirs = counts["gateway"], counts["service"]
            ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
            yield (
                f"Prompt tokens computed, against a Service, {order}",
                f"{sum(ours) / sum(theirs):.2f} ({min(ratios):.2f} to {max(ratios):.2f}): "
                f"{sum(ours):,} and {sum(theirs):,}",
            )
        yield "A conversation's last length", f"{length:,} tokens"
