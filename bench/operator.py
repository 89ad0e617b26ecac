"""The operator in a large cluster: `make bench-operator`.

Each stage builds on what the ones before it left there. docs/scale.md has the method.
"""

import argparse
import asyncio
import os
import re
import statistics
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

from bench import fleet
from dev.observing import Audit, kill_operator, operator_process
from dev.serving import eventually
from dev.weightless import SHAPES
from kubefit_core.cluster import api
from kubefit_core.cluster.names import COMPONENT

_ROUNDS = 5
_QUIET_SECONDS = 4  # longer than a Deployment's minReadySeconds
_GIVE_UP_SECONDS = 900
_HEARTBEAT_SECONDS = 300  # how often a kubelet writes a Node that has not changed
_SERVERS = f"{COMPONENT}=server"


class Meter:
    """What the operator does from now on."""

    def __init__(self, audit: Audit | None = None) -> None:
        self.audit, self.process = audit or Audit(), eventually(operator_process)
        self.began, self._before = time.time(), 0.0 if audit else self._cpu()

    def _cpu(self) -> float:
        times = self.process.cpu_times()
        return times.user + times.system

    def cpu_seconds(self) -> float:
        return self._cpu() - self._before

    async def rest(self) -> None:
        """Waits until it neither writes nor computes."""
        while time.time() - self.began < _GIVE_UP_SECONDS:
            cpu, writes = self._cpu(), len(self.audit.writes())
            await asyncio.sleep(_QUIET_SECONDS)
            if len(self.audit.writes()) == writes and self._cpu() - cpu < 0.1 * _QUIET_SECONDS:
                return
        sys.exit(f"The operator was still at work after {_GIVE_UP_SECONDS} s.")

    def report(self, title: str) -> None:
        requests, writes = self.audit.requests(), self.audit.writes()
        last = f", the last after {writes[-1].time - self.began:.1f} s" if writes else ""
        peak = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())
        print(f"{title}: {len(requests):,} requests; {len(writes):,} writes{last}")
        print(f"  {self.cpu_seconds():.1f} CPU seconds; peak memory {int(peak[0]) // 1024} MiB")
        kinds = Counter(f"{r.verb} {r.resource} ({r.status})" for r in requests).most_common()
        print("".join(f"  {count:7,} {kind}\n" for kind, count in kinds), end="", flush=True)


async def setup(cluster: api.Api, options: argparse.Namespace) -> None:
    meter = Meter()
    await fleet.set_up(cluster, options.nodes, options.pods)
    await meter.rest()
    meter.report(f"{options.nodes:,} nodes and {options.pods:,} unrelated pods")


async def latency(cluster: api.Api, _: argparse.Namespace) -> None:
    namespace, files = f"latency-{os.getpid()}", Path(os.environ["KUBEFIT_FILES"])
    await fleet.add_namespace(cluster, namespace)
    seconds: dict[str, list[float]] = {"new": [], "planned": []}
    watch = ["kubectl", "get", "pods", "--watch", "-oname", "-n", namespace, "-l", _SERVERS]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as pods:
        for number in range(_ROUNDS):
            file = f"{namespace}-{number}"
            (files / f"{file}.gguf").symlink_to("llama-8b.gguf")
            for kind, taken in seconds.items():
                await asyncio.sleep(2)  # the last one settles; its plan is shared for a minute
                began, name = time.perf_counter(), f"{kind}-{number}"
                await cluster.create(api.MODELS, fleet.model(namespace, name, file))
                next(line for line in pods.stdout or () if line.startswith(f"pod/{name}-"))
                taken.append(time.perf_counter() - began)
        pods.kill()
    for kind, taken in seconds.items():
        spread = f"{min(taken):.2f} to {max(taken):.2f}"
        print(f"Apply to pod created, {kind} model: {statistics.median(taken):.2f} s ({spread})")
    await fleet.start_pods(cluster, await cluster.list(api.PODS, namespace, _SERVERS))


async def _until_all(cluster: api.Api, meter: Meter, kind: str) -> None:
    while True:
        await meter.rest()
        conditions = [
            {c["type"]: c for c in model.get("status", {}).get("conditions", ())}.get(kind, {})
            for model in await cluster.list(api.MODELS)
        ]
        if not (late := Counter(c.get("reason") for c in conditions if c.get("status") != "True")):
            return
        print(f"Not {kind} yet: {dict(late)}", file=sys.stderr)


async def models(cluster: api.Api, options: argparse.Namespace) -> None:
    await fleet.add_namespace(cluster, "fleet")
    meter, shapes = Meter(), list(SHAPES)
    await fleet.together(
        cluster.create(api.MODELS, fleet.model("fleet", f"model-{n}", shapes[n % len(shapes)]))
        for n in range(options.models)
    )
    await _until_all(cluster, meter, "Planned")
    meter.report(f"{options.models:,} ModelDeployments over {len(shapes)} models")
    left, pods = await cluster.list(api.JOBS), await cluster.list(api.PODS, "fleet", _SERVERS)
    bound = sum("nodeName" in pod["spec"] for pod in pods)
    print(f"  {meter.audit.most_jobs()} Jobs at most, {len(left)} left; {bound:,} pods have a node")


async def ready(cluster: api.Api, _: argparse.Namespace) -> None:
    meter = Meter()
    await fleet.start_pods(cluster, await cluster.list(api.PODS, "fleet", _SERVERS))
    await _until_all(cluster, meter, "Ready")
    meter.report("Their pods become ready")


async def idle(cluster: api.Api, options: argparse.Namespace) -> None:
    meter, beats = Meter(), 0
    while (elapsed := time.time() - meter.began) < options.idle_seconds:
        await fleet.heartbeat(cluster, beats % options.nodes)
        await asyncio.sleep(_HEARTBEAT_SECONDS / options.nodes)
        beats += 1
    meter.report(f"At rest for {elapsed:.0f} s, on {meter.cpu_seconds() / elapsed:.2%} of a core")


async def restart(_: api.Api, __: argparse.Namespace) -> None:
    audit = Audit()
    kill_operator()
    eventually(lambda: any(request.verb == "watch" for request in audit.requests()))
    meter = Meter(audit)
    await meter.rest()
    meter.report("A new operator")


STAGES = {stage.__name__: stage for stage in (setup, latency, models, ready, idle, restart)}


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.operator", description=__doc__)
    parser.add_argument("--stages", nargs="+", choices=STAGES, default=list(STAGES))
    sizes = {"models": 1000, "nodes": 500, "pods": 10_000, "idle-seconds": 600}
    for name, default in sizes.items():
        parser.add_argument(f"--{name}", type=int, default=default, help="default: %(default)s")
    options = parser.parse_args()
    if "KUBEFIT_FILES" not in os.environ:
        parser.error("it fills a cluster for good, so it runs only under `dev/cluster once`")
    async with api.connect() as cluster:
        for stage in options.stages:
            await STAGES[stage](cluster, options)


if __name__ == "__main__":
    asyncio.run(main())
