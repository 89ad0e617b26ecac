"""`python -m bench.soak`: 10,000 mixed requests on a small cache, while the engine is killed.

The model is a tiny one with random weights, and each answer is forced to be a text that the client
knows, so that a lost or doubled token shows.
"""

import argparse
import json
import random
import string
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import httpx2
import psutil

from dev import tiny, worst_load
from dev.serving import Server, cpu_plan, eventually
from kubefit_core.spec import ModelSpec
from kubefit_core.units import format_bytes

CLIENTS = 32
CONCURRENCY = 16
CONTEXT = 512
PROMPT, ANSWER = (16, 240), (16, 240)  # tokens
# A quarter of what the running requests would hold at their mean length.
CACHE_TOKENS = CONCURRENCY * (sum(PROMPT) + sum(ANSWER)) // 2 // 4
PATHS = ("/v1/chat/completions", "/v1/completions", "/api/chat", "/api/generate")
BAD = ('{"messages": [', '{"prompt": [999999]}', json.dumps({"prompt": "X" * 2 * CONTEXT}), "[]")


def letters(chance: random.Random, bounds: tuple[int, int]) -> str:
    return "".join(chance.choices(string.ascii_uppercase, k=chance.randint(*bounds)))


def body_for(path: str, prompt: str, answer: str, stream: bool) -> dict[str, Any]:
    schema = {"const": answer}
    asked = (
        {"messages": [{"role": "user", "content": prompt}]}
        if "chat" in path
        else {"prompt": prompt}
    )
    if path.startswith("/api"):
        return asked | {"stream": stream, "format": schema}
    wanted = {"type": "json_schema", "json_schema": {"schema": schema}}
    return asked | {"stream": stream, "response_format": wanted}


def text_and_finish(event: dict[str, Any]) -> tuple[str, str | None]:
    choice = event.get("choices", [event])[0]
    message = choice.get("delta") or choice.get("message") or {}
    text = message.get("content") or choice.get("text") or choice.get("response") or ""
    return text, choice.get("finish_reason") or choice.get("done_reason")


def request(http: httpx2.Client, number: int) -> str:
    """How it ended. Outcomes in capitals are faults."""
    chance = random.Random(number)
    kind = chance.random()
    if kind < 0.05:
        response = http.post("/v1/completions", content=chance.choice(BAD))
        refused = response.status_code == 400 and response.json()["error"]["message"]
        return "bad, and refused" if refused else "BAD REQUEST NOT REFUSED"
    abandons = kind < 0.1
    shared = letters(random.Random(chance.randrange(4)), (64, 64))
    prompt, answer = (
        (shared + letters(chance, (200, 200)))[: chance.randint(*PROMPT)],
        letters(chance, ANSWER),
    )
    path = chance.choice(PATHS)
    body = body_for(path, prompt, answer, stream=abandons or chance.random() < 0.5)
    # Asking for log probabilities makes each token take a step, even though it is forced.
    body["logprobs"] = 0 if path == "/v1/completions" else True
    text, finish = "", None
    with http.stream("POST", path, json=body) as response:
        for line in response.iter_lines():
            if abandons:
                return "abandoned"
            if (line := line.removeprefix("data: ")).startswith("{"):
                if "error" in (event := json.loads(line)):
                    return f"error: {event['error']}"
                more, finish = text_and_finish(event)
                text += more
    return "answered" if (text.strip(), finish) == (json.dumps(answer), "stop") else "WRONG TEXT"


def soak(server: Server, requests: int, kills: int) -> Counter[str]:
    def outcome(number: int) -> str:
        try:
            return request(server.http, number)
        except (httpx2.HTTPError, ValueError) as error:
            return f"BROKEN RESPONSE: {type(error).__name__}".upper()

    with ThreadPoolExecutor(CLIENTS) as clients:
        outcomes = [clients.submit(outcome, number) for number in range(requests)]
        for kill in range(1, kills + 1):
            outcomes[kill * requests // (kills + 1)].result()
            server.ready().child("engine").kill()
            eventually(lambda: server.metric("engine_restarts_total") == kill)  # noqa: B023
            print(f"kill {kill} of {kills}", file=sys.stderr)
    return Counter(each.result() for each in outcomes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--requests", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=20)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        sizing = {"context": CONTEXT, "concurrency": CONCURRENCY, "cache_tokens": CACHE_TOKENS}
        spec = ModelSpec(
            model=str(tiny.make("dense", Path(folder))), placement="cpu", cpu=1, **sizing
        )
        plan = cpu_plan(spec)
        with Server.as_pod("soak", spec, plan).ready() as server:
            began = time.monotonic()
            with worst_load.peak_of(psutil.Process(server.process.pid)) as peak:
                outcomes = soak(server, options.requests, options.kills)
            eventually(
                lambda: server.metric("requests_running") == server.metric("requests_waiting") == 0
            )
            tokens = server.metric("tokens_total", kind="generated")
    for outcome, count in outcomes.most_common():
        print(f"{count:6}  {outcome}")
    print(f"{tokens:,.0f} tokens in {time.monotonic() - began:.0f} s, with {options.kills} kills")
    print(f"peak memory {format_bytes(peak[0])}, planned {format_bytes(plan.host_bytes)}")
    sys.exit(any(outcome.isupper() for outcome in outcomes) or peak[0] > plan.host_bytes)


if __name__ == "__main__":
    main()
