"""Conversations that take turns, as they would while their tools run or their users think."""

import asyncio
from collections.abc import Awaitable, Callable
from functools import partial

from bench.client import timed
from bench.texts import Messages


async def take_turns(
    openings: list[Messages],
    answer: Callable[[Messages, int], Awaitable[str]],
    replies: list[str],
    counts: list[int],
    *,
    clients: int,
) -> float:
    """Seconds for an answer of each of `counts` tokens. A chat then goes to the back of the line.

    Each chat has its own share of the replies, so it grows alike whichever answer ends first.
    """
    line: asyncio.Queue[tuple[Messages, list[str]]] = asyncio.Queue()
    for place, chat in enumerate(openings):
        line.put_nowait((chat, replies[place :: len(openings)]))

    async def turn(count: int) -> None:
        chat, left = await line.get()
        chat = [*chat, {"role": "assistant", "content": await answer(chat, count)}]
        if left:
            line.put_nowait(([*chat, {"role": "user", "content": left[0]}], left[1:]))

    jobs = [partial(turn, count) for count in counts]
    seconds, _ = await timed(clients, jobs, arrival_seconds=0.1)
    return seconds
