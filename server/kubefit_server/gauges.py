"""The metrics read at each scrape. One that cannot be read is left out, never reported as zero."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import psutil
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kubefit_core.plan import Memory
from kubefit_server.nvml import GpuWatch
from kubefit_server.state import State

_PARTS = ("weights", "cache", "compute", "reserve")

Values = Mapping[tuple[str, ...], float]


class Gauges(Collector):
    def __init__(self, state: State, gpus: GpuWatch) -> None:
        self._state = state
        self._gpus = gpus

    def collect(self) -> Iterator[GaugeMetricFamily]:
        state, supervisor = self._state, self._state.supervisor
        yield self._gauge("up", "1 when the engine can answer.", {(): state.up})
        if supervisor:
            report = supervisor.report
            yield self._gauge("requests_running", "Requests in the batch.", {(): report.running})
            yield self._gauge("requests_waiting", "Queued or paused.", {(): supervisor.waiting})
            yield self._gauge(
                "cache_usage_ratio", "Cache held by running requests.", {(): report.cache_usage}
            )
        cards = self._gpus.latest()
        used: Values = {(card.number,): card.used for card in cards}
        total: Values = {(card.number,): card.total for card in cards}
        yield self._gauge("gpu_memory_used_bytes", "By all processes, from NVML.", used, "gpu")
        yield self._gauge("gpu_memory_total_bytes", "From NVML.", total, "gpu")
        planned = [_sizes(memory) for memory in (state.plan.host, *state.plan.gpus)]
        labels = ("device", "part")
        yield self._gauge("memory_planned_bytes", "In the plan.", _by_part(planned), *labels)
        yield self._gauge("memory_used_bytes", "In use.", _by_part(self._used()), *labels)

    def _used(self) -> list[tuple[int, ...]]:
        supervisor = self._state.supervisor
        if not supervisor or not supervisor.ready:
            return []
        host, *gpus = supervisor.ready.buffers
        with suppress(psutil.Error):
            # Libraries are shared among the processes, so they count once.
            memories = [psutil.Process(pid).memory_info() for pid in self._state.pids()]
            shared = [getattr(memory, "shared", 0) for memory in memories]
            resident = sum(memory.rss for memory in memories) - sum(shared) + max(shared)
            return [(*host, max(0, resident - sum(host))), *gpus]
        return [host, *gpus]

    def _gauge(self, name: str, help: str, values: Values, *labels: str) -> GaugeMetricFamily:
        family = GaugeMetricFamily(f"kubefit_{name}", help, labels=["model", *labels])
        for key, value in values.items():
            family.add_metric([self._state.name, *key], value)
        return family


def _sizes(memory: Memory) -> tuple[int, ...]:
    return memory.weights_bytes, memory.cache_bytes, memory.compute_bytes, memory.reserve_bytes


def _by_part(devices: list[tuple[int, ...]]) -> Values:
    return {
        (f"gpu{index - 1}" if index else "host", part): size
        for index, sizes in enumerate(devices)
        for part, size in zip(_PARTS, sizes, strict=False)
    }
