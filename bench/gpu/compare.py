"""Runs one model's workloads on each server in turn, and gives the figures as a table."""

import asyncio
import math
import random
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import aiohttp

from bench.client import Client, Failed
from bench.gpu import servers, workloads
from bench.gpu.servers import OURS, THEIR_DEFAULTS
from bench.gpu.workloads import Workload
from bench.running import Running, free_port, running
from dev import random_weights
from kubefit_core.units import MIB

_READY = "Seconds to Ready"


def run(
    name: str, folder: Path, wait_until_idle: Callable[[], None], gpu_bytes: Callable[[], int]
) -> Iterator[tuple[bool, str]]:
    """Yields each figure as it is measured, and then the table, with whether the line is sound."""
    model, embeds = random_weights.make(name, folder), name.startswith("embedder")
    entrants = servers.EMBEDDING if embeds else servers.GENERATING
    rows = workloads.EMBEDDING if embeds else workloads.GENERATING
    figures = {row: dict.fromkeys(entrants, math.nan) for row in (*rows, _READY)}
    for entrant, start in entrants.items():
        wait_until_idle()
        port = free_port()
        try:
            with running(start(model, port), port) as server:
                ready = figures[_READY][entrant] = time.perf_counter() - server.started_at
                held = gpu_bytes()
                text = f"{entrant} is ready in {ready:.1f} s, with {held // MIB:,} MiB on the GPU"
                yield held > model.stat().st_size // 2, text
                asyncio.run(_measure(server, workloads.WARM_UPS[embeds], seed="warm-up"))
                for row, workload in rows.items():
                    rate = figures[row][entrant] = asyncio.run(_measure(server, workload, seed=row))
                    yield rate > 0, f"{entrant}; {row}: {rate:,.0f} a second"
        except (Failed, RuntimeError, TimeoutError) as error:
            yield False, f"{entrant} failed: {error}"
    yield True, "\n" + _table(figures)


async def _measure(server: Running, workload: Workload, seed: str) -> float:
    """Every server gets the same requests, since they are drawn from the same seed."""
    timeout = aiohttp.ClientTimeout(total=300)
    async with aiohttp.ClientSession(server.url, timeout=timeout) as session:
        return await workload(Client(server, session), random.Random(seed))


def _table(figures: dict[str, dict[str, float]]) -> str:
    rows = [["Workload", *figures[_READY], "Against its defaults", "Against its best"]]
    rows.append(["---", *["--:"] * (len(rows[0]) - 1)])
    for row, by_entrant in figures.items():
        ours = by_entrant[OURS]
        leads = {
            entrant: theirs / ours if row == _READY else ours / theirs
            for entrant, theirs in by_entrant.items()
            if not entrant.startswith(OURS)
        }
        cells = [f"{figure:,.{1 if figure < 100 else 0}f}" for figure in by_entrant.values()]
        least = min((lead for lead in leads.values() if not math.isnan(lead)), default=math.nan)
        rows.append([row, *cells, f"{leads[THEIR_DEFAULTS]:.2f}×", f"{least:.2f}×"])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
