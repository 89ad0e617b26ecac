"""Runs each workload on each server in interleaved rounds, and prints a table."""

import argparse
import asyncio
import math
import os
import sys

import aiohttp

from bench.client import Client, Failed
from bench.page import record
from bench.report import OURS, Entrant, Result, table
from bench.running import Launch, Running, free_port, running
from bench.servers import SERVERS
from bench.texts import SETS, Texts
from bench.workloads import WORKLOADS
from bench.workloads.base import Workload

_MOST_THREADS = 4  # the test model is too small to gain from more
# A peer this far behind the best peer in the first round cannot be the best, and is not run again.
_OUT_OF_THE_RUNNING = 1.4


async def _timed(workload: Workload, server: Running, texts: Texts) -> tuple[float, Client]:
    timeout = aiohttp.ClientTimeout(total=600)
    async with aiohttp.ClientSession(server.url, timeout=timeout) as session:
        await workload.warm_up(Client(server, session))
        client = Client(server, session)
        return await workload.measure(client, texts), client


def measure(
    workload: Workload, launch: Launch, port: int, texts: Texts
) -> tuple[float, float | None]:
    """The figure, which is not a number if an answer was missing or wrong."""
    try:
        with running(launch, port) as server:
            figure, client = asyncio.run(_timed(workload, server, texts))
        workload.check(client)
    except Failed as error:
        print(f"  failed: {error}", file=sys.stderr)
        return math.nan, None
    if not workload.counts_prompt_tokens:
        return figure, None
    return figure, client.computed / client.distinct_tokens()


def compare(workload: Workload, entrants: list[Entrant], options: argparse.Namespace) -> Result:
    result, settings, texts = Result(workload), workload.settings(), Texts(options.inputs)
    for index in range(options.rounds):
        # The order rotates, and a new process for each figure leaves no cache to carry over.
        first = index % len(entrants)
        for entrant in entrants[first:] + entrants[:first]:
            (name, tuned), port = entrant, free_port()
            if launch := SERVERS[name](settings, options.threads, port, tuned):
                figure, computed = measure(workload, launch, port, texts)
                result.rounds.setdefault(entrant, []).append(figure)
                result.computed = computed if entrant == OURS else result.computed
                print(f"{workload.title}: {name}{' tuned' * tuned} {figure:.3f}", file=sys.stderr)
        if not index:
            entrants = [entrant for entrant in result.rounds if _contends(entrant, result)]
    return result


def _contends(entrant: Entrant, result: Result) -> bool:
    if entrant[0] == "kubefit":
        return True
    best = result.best_peer(tuned=entrant[1])
    return bool(best) and result.advantage(best or entrant, entrant)[0] < _OUT_OF_THE_RUNNING


def main() -> None:
    cores = os.cpu_count() or 1
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--threads", type=int, default=min(cores, _MOST_THREADS))
    parser.add_argument("--peers", nargs="*", choices=list(SERVERS)[1:], default=list(SERVERS)[1:])
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--inputs", choices=SETS, default=SETS[0], help="tune on `tuning` alone")
    parser.add_argument("--record", action="store_true", help="update docs/performance.{md,svg}")
    options = parser.parse_args()
    if min(options.rounds, options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    if options.record and options.inputs != SETS[0]:
        parser.error(f"only figures on the {SETS[0]} inputs are recorded")

    entrants = [(name, tuned) for name in ("kubefit", *options.peers) for tuned in (False, True)]
    results = [compare(WORKLOADS[name], entrants, options) for name in options.workloads]
    print(table(results))
    if any(result.failed(OURS) for result in results):
        sys.exit("kubefit failed a workload, so nothing is recorded.")
    if options.record:
        record(table(results))


if __name__ == "__main__":
    main()
