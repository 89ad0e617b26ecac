"""Compares kubefit at its defaults with llama-server at its best flags, and prints a table."""

import argparse
import os
import signal
import sys
import time

from bench.compare import Comparison
from bench.flags import FLAGS
from bench.page import record
from bench.report import HEADER
from bench.running import Failed
from bench.texts import SETS
from bench.workloads import WORKLOADS


def _options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--rounds", type=int, help="else two, or three for a brief workload")
    parser.add_argument("--threads", type=int, default=2, help="and as many cores")
    parser.add_argument("--inputs", choices=SETS, default=SETS[0], help="tune on `tuning` alone")
    parser.add_argument("--flags", action="append", help="try these for llama-server; repeatable")
    parser.add_argument("--record", action="store_true", help="update docs/performance.{md,svg}")
    options = parser.parse_args()
    if options.threads < 1 or (options.rounds is not None and options.rounds < 1):
        parser.error("--rounds and --threads must be at least 1")
    if options.record and (options.inputs != SETS[0] or options.flags):
        parser.error(f"only figures on the {SETS[0]} inputs, without --flags, are recorded")
    return options


def main() -> None:
    options = _options()
    # The servers inherit these cores, so that a neighbour leaves them none to move to.
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: options.threads])
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # a run that is cut stops its servers
    began, failures = time.monotonic(), []
    print(HEADER, flush=True)
    with Comparison(options.inputs, options.threads) as comparison:
        for name in options.workloads:
            print(f"{name}, at {time.monotonic() - began:.0f} s", file=sys.stderr)
            workload = WORKLOADS[name]
            variants = {flags: flags for flags in options.flags} if options.flags else FLAGS[name]
            try:
                rows = comparison.rows(workload, variants, options.rounds or workload.rounds)
            except Failed as error:
                print(f"  failed: {error}", file=sys.stderr)
                failures.append(name)
                continue
            print(*rows, sep="\n", flush=True)
            if options.record:
                record(rows)
    if failures:
        sys.exit(f"These workloads failed, and have no row: {', '.join(failures)}.")


if __name__ == "__main__":
    main()
