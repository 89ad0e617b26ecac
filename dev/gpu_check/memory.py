"""Plans against what a server takes of real cards and of the host."""

import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from dev import weightless, worst_load
from dev.gpu_check import nvml
from dev.gpu_check.findings import Check, Finding, at_most
from dev.gpu_check.host_limit import limited
from dev.gpu_check.plans import TWO_CARDS, planned, planned_on_two_cards
from dev.serving import Server, process_memory
from kubefit_core.plan import Plan, cuda_context
from kubefit_core.planner import plan_here
from kubefit_core.spec import ModelSpec
from kubefit_core.units import MIB, format_bytes

# Their weights read as zeros, which take the same memory as any others. The contexts are short, so
# that filling the caches takes seconds.
_SHORT = {"context": 2048, "concurrency": 4}
_PLANS: list[tuple[str, dict[str, Any]]] = [
    ("llama-8b", {"context": 8192, "concurrency": 4}),
    ("llama-1b", {"context": 512, "concurrency": 256}),
    ("llama-8b", _SHORT | {"cache_type": "q8_0"}),
    *[(name, _SHORT) for name in ("qwen-30b-moe", "qwen-9b-hybrid", "gemma-12b", "gpt-oss-20b")],
    *[(name, _SHORT) for name in ("deepseek-16b", "mamba-7b")],
    ("embedder", {}),
    ("llama-70b", {"context": 1024, "concurrency": 2}),
]
_HOLD_A_CONTEXT = """
from kubefit_core.llama import library
print(library.gpus()[0].memory()[0], flush=True)
input()
"""
_LOAD_UNVERIFIED = """
import sys, pathlib, kubefit_core.plan
from kubefit_core.llama import library, load
plan = kubefit_core.plan.Plan.model_validate_json(sys.argv[1])
load.load(pathlib.Path(plan.files[0].url), plan, library.gpus()[: len(plan.gpus)])
"""


def checks(folder: Path) -> Iterator[Check]:
    names = list(dict.fromkeys(name for name, _ in _PLANS))
    with ProcessPoolExecutor() as pool:
        make = partial(weightless.make, folder=folder, vocabulary=True)
        models = dict(zip(names, pool.map(make, names), strict=True))

    yield "CUDA's context", context()
    # This comes before anything else has read that file, so that its pages count against the limit.
    yield "weights larger than the pod's host memory", within_host_limit(models["llama-8b"])
    yield "llama-8b on two cards", on_two_cards(models["llama-8b"])
    yield "a full card", out_of_memory(models["llama-8b"])
    for name, fields in _PLANS:
        nvml.wait_until_idle()
        spec = ModelSpec(model=str(models[name]), placement="gpu", **fields)
        if isinstance(plan := plan_here(spec), Plan):
            yield f"{name} {fields}", under_worst_load(spec, plan)
        else:
            print(f"\n{name} is left out: {plan.reason}")


def context() -> Iterator[Finding]:
    nvml.wait_until_idle()
    pipes: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", _HOLD_A_CONTEXT], **pipes) as holder:
        assert holder.stdout
        free = int(holder.stdout.readline())
        used, total = max(nvml.memory())
        holder.communicate("\n")
    yield at_most("with no kernel loaded", used, cuda_context(total))
    yield Finding(free > 0, f"it leaves {free // MIB:,} of the card's {total // MIB:,} MiB free")


def within_host_limit(model: Path) -> Iterator[Finding]:
    spec, plan = planned(model, **_SHORT)
    weights = sum(gpu.weights_bytes for gpu in plan.gpus)
    text = f"{format_bytes(weights)} of weights, and a limit of {format_bytes(plan.host_bytes)}"
    yield Finding(weights > plan.host_bytes, text)
    with limited(plan.host_bytes) as launcher:
        yield from under_worst_load(spec, plan, launcher)


def on_two_cards(model: Path) -> Iterator[Finding]:
    spec, plan = planned_on_two_cards(model, **_SHORT)
    yield from under_worst_load(spec, plan, **TWO_CARDS)


def under_worst_load(
    spec: ModelSpec, plan: Plan, launcher: Sequence[object] = (), **environment: str
) -> Iterator[Finding]:
    """On the CPU, only what does not need a card is checked."""
    with (
        nvml.peak() if plan.gpus else nullcontext([0]) as gpu_peak,
        Server.as_pod("check", spec, plan, launcher=launcher, **environment) as server,
    ):
        server.ready()
        if plan.gpus:
            yield _engine_on_the_host(server, plan)
        statuses = worst_load.apply(server.url, plan)
        restarts = server.metric("engine_restarts_total")
        text = f"{restarts:.0f} restarts under the worst load, with statuses {dict(statuses)}"
        yield Finding(restarts == 0 and set(statuses) == {200, 400}, text)
        yield at_most("the host's peak", server.peak_bytes(), plan.host_bytes)
        yield from _buffers(server, plan)
        if plan.gpus:
            yield _nvml_metrics(server)
    if plan.gpus:
        total = sum(gpu.planned_bytes for gpu in plan.gpus)
        reserve = sum(gpu.reserve_bytes for gpu in plan.gpus)
        yield at_most("NVML's peak", gpu_peak[0], total)
        yield at_most("of that, beyond the buffers", gpu_peak[0] - (total - reserve), reserve)


def _engine_on_the_host(server: Server, plan: Plan) -> Finding:
    """Over the hollow runtime, the same figure is what the engine takes without CUDA."""
    memory = process_memory(server.child("engine").pid)
    files = memory["RssFile"]
    beyond = memory["VmRSS"] - files - (plan.host.planned_bytes - plan.host.reserve_bytes)
    text = f"when Ready, the engine has {beyond // MIB:,} MiB beyond its host buffers"
    return Finding(beyond > 0, f"{text}, and {files // MIB:,} of mapped libraries")


def _buffers(server: Server, plan: Plan) -> Iterator[Finding]:
    devices = {"host": plan.host} | {f"gpu{index}": gpu for index, gpu in enumerate(plan.gpus)}
    parts = "weights", "cache", "compute"
    for device, memory in devices.items():
        wanted = [getattr(memory, f"{part}_bytes") for part in parts]
        had = [server.metric("memory_used_bytes", device=device, part=part) for part in parts]
        text = f"{device}: weights, cache and compute are {wanted} bytes"
        if had != wanted:
            text += f" in the plan, and {had} in the engine"
        yield Finding(had == wanted and any(had), text)


def _nvml_metrics(server: Server) -> Finding:
    read = [sum(column) for column in zip(*nvml.memory(), strict=True)]
    reported = [server.metric(f"gpu_memory_{what}_bytes") or 0 for what in ("used", "total")]
    # The server's reading may be two seconds old, from before the last kernels were loaded.
    agree = all(a > 0 and abs(a - b) <= 256 * MIB for a, b in zip(reported, read, strict=True))
    return Finding(agree, f"the metrics give {reported} bytes used and in all, and NVML {read}")


def out_of_memory(model: Path) -> Iterator[Finding]:
    """A plan that fills a card, started twice with no other card in sight."""
    nvml.wait_until_idle()
    one_card = {"CUDA_VISIBLE_DEVICES": "0"}
    spec, plan = planned(model, concurrency=64, gpu={"maxCount": 1})
    with Server.as_pod("first", spec, plan, **one_card) as first:
        first.ready()
        yield at_most("filled with one plan", nvml.used(), plan.gpus[0].planned_bytes)
        with Server.as_pod("second", spec, plan, **one_card) as second:
            status, said = second.process.wait(600), second.termination_log.read_text()
        yield Finding(status == 1 and "shortage" in said, f"a second server said: {said!r}")
        command = ["env", "CUDA_VISIBLE_DEVICES=0", sys.executable, "-c", _LOAD_UNVERIFIED]
        forced = subprocess.run([*command, plan.to_json()], capture_output=True, text=True)
        said = forced.stderr.strip().rpartition("\n")[2]
        yield Finding("out of memory" in forced.stderr, f"a load with no check said: {said}")
        answer = first.http.post("/v1/completions", json={"prompt": "abc", "max_tokens": 4})
        yield Finding(answer.is_success, f"the first server then answers {answer.status_code}")
