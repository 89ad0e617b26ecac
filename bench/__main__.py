"""Runs each workload on each server in interleaved rounds, and prints a table."""

import argparse
import asyncio
import os
import sys
from importlib.metadata import version

from bench.report import table
from bench.servers import SERVERS, running
from bench.workloads import WORKLOADS, Workload

_MOST_THREADS = 4  # the test model is too small to gain from more


def compare(
    workload: Workload, servers: list[str], threads: int, rounds: int
) -> dict[str, list[float]]:
    figures: dict[str, list[float]] = {name: [] for name in servers}
    for index in range(rounds):
        # The order rotates, and a new process for each figure leaves no cache to carry over.
        first = index % len(servers)
        for name in servers[first:] + servers[:first]:
            with running(SERVERS[name], workload.settings(threads)) as url:
                figure = asyncio.run(workload.measure(url))
            figures[name].append(figure)
            print(f"{workload.title}, round {index + 1}: {name} {figure:.0f}", file=sys.stderr)
    return figures


def main() -> None:
    cores = os.cpu_count() or 1
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--threads", type=int, default=min(cores, _MOST_THREADS))
    parser.add_argument("--servers", nargs="+", choices=SERVERS, default=list(SERVERS))
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    args = parser.parse_args()
    if min(args.rounds, args.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")

    workloads = [WORKLOADS[name] for name in args.workloads]
    print(table({w.title: compare(w, args.servers, args.threads, args.rounds) for w in workloads}))
    print(
        f"\nMedian (lowest to highest) of {args.rounds} rounds; {args.threads} threads on {cores} "
        f"cores; llama-cpp-python {version('llama-cpp-python')}."
    )


if __name__ == "__main__":
    main()
