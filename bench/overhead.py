"""`python -m bench.overhead`: kubefit's own share of the work, on a model that costs nothing.

A step on a GPU takes a few milliseconds, so this is what would show there.
"""

import asyncio
import random
import tempfile
import time
from array import array
from collections.abc import Callable
from pathlib import Path
from statistics import linear_regression, median
from typing import Any
from unittest.mock import patch

import aiohttp
import llama_cpp

from bench.card_wait import real_logits
from bench.client import timed
from dev import tiny
from dev.serving import Server, cpu_plan
from kubefit_core.child.wire import frame
from kubefit_core.llama.load import load
from kubefit_core.llama.runner import Runner
from kubefit_core.spec import ModelSpec
from kubefit_server.engine.generation import GenerationWorker
from kubefit_server.engine.messages import GenerateSequence, Sampling
from kubefit_server.engine.sampling import BatchPicker, Logits, Sampler
from kubefit_server.engine.segments import Prompt, TextSegment
from kubefit_server.engine.step_cost import StepCost


def _spec(model: Path, **fields: Any) -> ModelSpec:
    return ModelSpec(model=str(model), placement="cpu", cpu=1, **fields)


def step_seconds(model: Path, streams: int) -> float:
    """A step, less llama.cpp's work and sampling."""
    plan, others = cpu_plan(_spec(model, context=512, cache_tokens=32768, concurrency=64)), [0.0]

    def apart(function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any) -> Any:
            began = time.perf_counter()
            result = function(*arguments)
            others[0] += time.perf_counter() - began
            return result

        return call

    with (
        load(model, plan) as loaded,
        patch.object(BatchPicker, "pick", apart(BatchPicker.pick)),
        patch.object(llama_cpp, "llama_process", apart(llama_cpp.llama_process)),
    ):
        runner = Runner(loaded)
        work, steps = (
            GenerationWorker(runner, plan, StepCost({1: 0.01, 512: 0.1}, 64, on_gpu=True)),
            [],
        )
        for id in range(streams):
            prompt = array("i", random.Random(id).choices(range(32, 127), k=200))
            work.add(
                GenerateSequence(
                    id,
                    Prompt([TextSegment(prompt.tobytes())]),
                    300,
                    Sampling(seed=id, temperature=3),
                )
            )
        while work.busy:
            began = time.perf_counter() - others[0]
            work.schedule()
            frame(work.report(work.run()))
            steps.append(time.perf_counter() - others[0] - began)
    return median(steps)


def sampling_seconds(rows: Logits, **settings: Any) -> float:
    """For one whole row on the host, which has just been written as if by a batch."""
    seconds, sampler = 0.0, Sampler(Sampling(**settings), [])
    for row in rows:
        logits = row.copy()
        began = time.thread_time()
        sampler.pick(logits)
        seconds += time.thread_time() - began
    return seconds / len(rows)


async def seconds_for(url: str, clients: int, requests: int, tokens: int) -> float:
    async with aiohttp.ClientSession(url, connector=aiohttp.TCPConnector(limit=0)) as session:

        async def ask() -> None:
            body = {"messages": [{"role": "user", "content": "Go"}], "max_tokens": tokens}
            body |= {"stream": True, "temperature": 3, "ignore_eos": True}
            body["stream_options"] = {"include_usage": True}
            async with session.post("/v1/chat/completions", json=body) as response:
                ending = (await response.read())[-512:]
            assert ending.endswith(b"[DONE]\n\n") and b'"completion_tokens":%d,' % tokens in ending

        return (await timed(clients, [ask] * requests))[0]


def main() -> None:
    rows = {}
    with tempfile.TemporaryDirectory() as folder:
        model = tiny.make("dense", Path(folder), layers=1, width=32, heads=1, kv_heads=1, ffn=32)
        streams = [1, 8, 32, 64]
        each, fixed = linear_regression(streams, [step_seconds(model, n) for n in streams])
        rows["A step, sampling aside"] = f"{fixed * 1e3:.3f} ms + {each * 1e6:.1f} µs a stream"
        logits = real_logits(150_000)
        for name, top_k in (("the default top-k", 40), ("no top-k", 0)):
            seconds = sampling_seconds(logits, top_p=0.9, top_k=top_k, min_p=0)
            rows[f"Top-p over 150,000 tokens, with {name}"] = f"{seconds * 1e3:.3f} ms"

        spec = _spec(model, context=512, cache_tokens=16384, concurrency=16)
        with Server.as_pod("bench", spec, cpu_plan(spec)).ready() as server:

            def run(clients: int, requests: int, tokens: int) -> float:
                runs = (seconds_for(server.url, clients, requests, tokens) for _ in range(3))
                return median(map(asyncio.run, runs)) / requests

            rows["Streamed over HTTP, 16 clients"] = f"{256 / run(16, 128, 256):,.0f} tokens/s"
            for waiting in (10, 1000):
                seconds = run(16 + waiting, 3000, 16)
                rows[f"A 16-token request, with {waiting:,} waiting"] = f"{seconds * 1e3:.2f} ms"
    print("| Measure | Figure |\n|---|---|")
    print(*(f"| {name} | {figure} |" for name, figure in rows.items()), sep="\n")


if __name__ == "__main__":
    main()
