"""`python -m bench.scrape`: how long /metrics and /healthz take while the server is saturated.

Streams fill every slot and as many again wait. The load comes from another process, so that it
does not hold up the one that keeps the time.
"""

import argparse
import itertools
import multiprocessing
import statistics
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx2

from dev import models, tiny
from dev.serving import Server, eventually

CONCURRENCY = 8
LIMIT_SECONDS = 0.05
PATHS = ("/metrics", "/healthz")


def load(url: str) -> None:
    def client(number: int) -> None:
        with httpx2.Client(base_url=url, timeout=None, trust_env=False) as http:
            for turn in itertools.count():
                prompt = f"{number} {turn} " + "Tell me more. " * 16
                body = {"prompt": prompt, "max_tokens": 128, "ignore_eos": True, "stream": True}
                http.post("/v1/completions", json=body).raise_for_status()

    with ThreadPoolExecutor(2 * CONCURRENCY) as clients:
        list(clients.map(client, range(2 * CONCURRENCY)))


def measure(server: Server, samples: int) -> dict[str, list[float]]:
    """On a new connection each time, as the kubelet's probes are."""
    seconds: dict[str, list[float]] = {path: [] for path in PATHS}
    for path in PATHS * samples:
        time.sleep(0.01)
        began = time.perf_counter()
        response = server.http.get(path, headers={"Connection": "close"}).raise_for_status()
        seconds[path].append(time.perf_counter() - began)
        assert path != "/metrics" or "requests_running" in response.text, response.text
    return seconds


def run(name: str, model: Path, samples: int) -> bool:
    options = "--placement", "cpu", "--context", 1024, "--concurrency", CONCURRENCY
    with Server(model, *options) as server:
        clients = multiprocessing.Process(target=load, args=(server.ready().url,))
        clients.start()
        try:
            eventually(lambda: server.metric("time_to_first_token_seconds_count"))
            eventually(lambda: server.metric("requests_waiting"))
            seconds = measure(server, samples)
            if server.metric("requests_total") != server.metric("requests_total", outcome="ok"):
                sys.exit(f"Requests failed, so the load was not full:\n{server.log[-2000:]}")
            tokens = server.metric("tokens_total", kind="generated")
        finally:
            clients.kill()
    worst = 0.0
    for path, taken in seconds.items():
        cuts = statistics.quantiles(taken, n=100, method="inclusive")
        figures = (f"{1000 * figure:.1f} ms" for figure in (cuts[49], cuts[98], max(taken)))
        print(f"| {name} | `{path}`", *figures, sep=" | ", end=" |\n")
        worst = max(worst, cuts[98])
    print(f"{name} generated {tokens:,.0f} tokens in all", file=sys.stderr)
    return worst <= LIMIT_SECONDS


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--samples", type=int, default=1000, help="of each path, for each model")
    samples = parser.parse_args().samples
    print("| Model | Path | Median | 99th percentile | Slowest |\n|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        # A real model keeps the engine's threads busy; a tiny one, the HTTP front.
        served = {"SmolLM2-135M": models.chat(), "Tiny": tiny.make("dense", Path(folder))}
        passed = [run(name, model, samples) for name, model in served.items()]
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
