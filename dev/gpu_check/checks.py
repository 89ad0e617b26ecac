"""The checks themselves. Each yields its findings as it makes them."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from bench.servers import HOST, MODEL_NAME, Launch, Settings, running
from dev.gpu_check import nvml, serving
from kubefit_core.errors import KubefitError
from kubefit_core.plan import Plan
from kubefit_core.planner import plan_here
from kubefit_core.spec import ModelSpec
from kubefit_core.units import MIB, format_bytes

_FILLER = {"concurrency": 256}  # lets the cache grow as far as the card does
_LOAD_UNVERIFIED = """
import sys, pathlib, kubefit_core.plan
from kubefit_core.llama import library, load
plan = kubefit_core.plan.Plan.model_validate_json(sys.argv[1])
load.load(pathlib.Path(plan.files[0].url), plan, library.gpus()[: len(plan.gpus)])
"""


class Finding(NamedTuple):
    passed: bool
    text: str


def _planned(model: Path, **fields: Any) -> tuple[ModelSpec, Plan]:
    spec = ModelSpec(model=str(model), **fields)
    outcome = plan_here(spec)
    if not isinstance(outcome, Plan):
        raise KubefitError(outcome.reason)
    return spec, outcome


def accuracy(model: Path, **fields: Any) -> Iterator[Finding]:
    spec, plan = _planned(model, **fields)
    watch = nvml.growth() if plan.gpus else nullcontext(list[int]())
    with watch as peaks, serving.kubefit(spec, plan) as url:
        serving.worst_load(url, plan)
        used = serving.metric(url, "memory_used_bytes", "device", "part")
        restarts = sum(serving.metric(url, "engine_restarts_total", "reason").values())
        yield Finding(not restarts, f"{restarts} restarts under the worst load")
        if plan.gpus:
            yield from _nvml_metrics(url)
    devices = {"host": plan.host} | {f"gpu{index}": gpu for index, gpu in enumerate(plan.gpus)}
    for device, memory in devices.items():
        for part in ("weights", "cache", "compute"):
            planned, real = getattr(memory, f"{part}_bytes"), used[device, part]
            # Fusions that the stand-in does not follow may move a compute buffer a little.
            allowed = memory.planned_bytes // 100 if plan.gpus and part == "compute" else 0
            text = f"{device} {part}: planned {planned:,} bytes, the engine has {real:,}"
            yield Finding(abs(real - planned) <= allowed, text)
    # NVML numbers the cards differently from CUDA, so they are paired by size.
    totals = sorted((gpu.planned_bytes for gpu in plan.gpus), reverse=True)
    for total, peak in zip(totals, sorted(peaks, reverse=True), strict=False):
        yield Finding(peak <= total, f"planned {total // MIB:,} MiB, NVML's peak {peak // MIB:,}")


def _nvml_metrics(url: str) -> Iterator[Finding]:
    for column, name in enumerate(("gpu_memory_used_bytes", "gpu_memory_total_bytes")):
        reported = sorted(serving.metric(url, name, "gpu").values())
        read = sorted(card[column] for card in nvml.memory())
        agree = all(any(abs(a - b) <= b // 50 for b in read) for a in reported)
        yield Finding(bool(reported) and agree, f"{name} is {reported}, NVML says {read}")


def out_of_memory(model: Path) -> Iterator[Finding]:
    """A plan that fills a card, started twice. CUDA_VISIBLE_DEVICES leaves it no other."""
    spec, plan = _planned(model, **_FILLER)
    run = partial(subprocess.run, capture_output=True, text=True, timeout=600)
    with serving.kubefit(spec, plan) as url:
        yield Finding(True, f"filled the card with {format_bytes(plan.gpus[0].planned_bytes)}")
        pod = os.environ | serving.environment(spec, plan)
        second = run([*serving.COMMAND, "--port", "0"], env=pod)
        said = second.stderr.strip().rpartition("\n")[2]
        yield Finding(second.returncode == 1 and "short" in said, f"a second server said: {said}")
        forced = run([sys.executable, "-c", _LOAD_UNVERIFIED, plan.to_json()])
        said = forced.stderr.strip().rpartition("\n")[2]
        yield Finding("LoadError" in said, f"a load with no check said: {said}")
        yield Finding(serving.tokens_per_second(url, 1) > 0, "the first server still answers")


def speed(model: Path, llama_server: Path, placement: str) -> Iterator[Finding]:
    spec, plan = _planned(
        model, context=1024, concurrency=16, cache_tokens=16384, placement=placement
    )

    def peer(settings: Settings, port: int) -> Launch:
        options = {"model": model, "alias": MODEL_NAME, "host": HOST, "port": port}
        options |= {"gpu-layers": plan.gpu_layers, "threads": plan.cpu}
        options |= {"parallel": plan.concurrency, "ctx-size": plan.cache_tokens}
        return Launch([llama_server], options, "/health")

    for clients in (1, 16):
        with serving.kubefit(spec, plan) as url:
            ours = serving.tokens_per_second(url, clients)
        with running(peer, serving.settings(plan)) as url:
            theirs = serving.tokens_per_second(url, clients)
        text = f"{clients} at once: {ours:.0f} tokens/s, llama-server {theirs:.0f}"
        yield Finding(ours > 0 and theirs > 0, f"{text} ({ours / theirs:.2f}×)")
