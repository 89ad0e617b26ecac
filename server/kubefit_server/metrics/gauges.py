"""The metrics read at each scrape. One that cannot be read is left out, never reported as zero."""

import time
from collections.abc import Iterator, Mapping

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from kubefit_core import cgroup
from kubefit_core.memory import gpu_budget
from kubefit_core.offer import Gpu
from kubefit_core.plan import PlannedMemory
from kubefit_server.lifecycle import State
from kubefit_server.metrics.resident import resident

_PARTS = ("weights", "cache", "compute", "reserve")
_CARDS = {
    "used": ("gpu_memory_used_bytes", "GPU memory in use, by every process on the card."),
    "total": ("gpu_memory_total_bytes", "The memory of the card or MIG slice."),
    "utilization": ("gpu_utilization_ratio", "The share of time that the card was computing."),
    "temperature": ("gpu_temperature_celsius", "The card's temperature."),
    "power": ("gpu_power_watts", "The power that the card draws."),
}

Values = Mapping[tuple[str, ...], float | None]


class Gauges(Collector):
    def __init__(self, state: State) -> None:
        self._state = state
        self._started_at = time.time()
        self._memory_limit = cgroup.memory_limit()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield from self._health()
        yield from self._queue()
        yield from self._memory()
        cards = self._state.gpus.latest()
        for field, (name, help) in _CARDS.items():
            yield self._by(name, help, {(c.name,): getattr(c, field) for c in cards}, "gpu")

    def _health(self) -> Iterator[GaugeMetricFamily]:
        state, plan = self._state, self._state.plan
        yield self._one("up", "1 when the engine can answer.", state.up)
        yield self._one("start_time_seconds", "When the server started.", self._started_at)
        lost = state.gpus.lost if plan.gpus else None
        yield self._one("gpu_lost", "1 when a card has fallen off the bus.", lost)
        phases: Values = {(phase,): seconds for phase, seconds in state.load_seconds().items()}
        yield self._by("load_duration_seconds", "How long the last start took.", phases, "phase")
        layers: Values = {("gpu",): plan.gpu_layers, ("cpu",): plan.layers - plan.gpu_layers}
        yield self._by("layers", "The model's layers, by where they run.", layers, "placement")

    def _queue(self) -> Iterator[GaugeMetricFamily]:
        supervisor = self._state.supervisor
        running = supervisor.report.running if supervisor else 0
        waiting = supervisor.waiting if supervisor else 0
        usage = supervisor.report.cache_usage if supervisor and supervisor.ready else None
        for name, alias, help, value in (
            ("requests_running", "num_requests_running", "Requests in the batch.", running),
            ("requests_waiting", "num_requests_waiting", "Requests queued or paused.", waiting),
            ("cache_usage_ratio", "kv_cache_usage_perc", "Cache held by running requests.", usage),
        ):
            yield self._one(name, help, value)
            # Inference Extension routers read these three under vLLM's names.
            yield self._one(alias, help, value, prefix="vllm:")

    def _memory(self) -> Iterator[GaugeMetricFamily]:
        state, plan = self._state, self._state.plan
        planned = [_sizes(memory) for memory in (plan.host, *plan.gpus)]
        in_use, used = resident(state.pids()), []
        if state.supervisor and state.supervisor.ready:
            host, *gpus = state.supervisor.ready.buffers
            used = [(*host, max(0, in_use - sum(host))), *gpus]
        labels = ("device", "part")
        yield self._by("memory_planned_bytes", "Memory in the plan.", _by_part(planned), *labels)
        yield self._by("memory_used_bytes", "Memory in use.", _by_part(used), *labels)
        yield self._one("host_memory_used_bytes", "Resident in the server's processes.", in_use)
        yield self._one("host_memory_limit_bytes", "The container's limit.", self._memory_limit)
        shared = [
            gpu.usable_bytes
            < gpu_budget.usable(Gpu(product=gpu.product, total_bytes=gpu.total_bytes))
            for gpu in plan.gpus
        ]
        help = "1 when the plan leaves part of its cards to others."
        yield self._one("gpu_shared", help, any(shared) if shared else None)

    def _one(
        self, name: str, help: str, value: float | None, prefix: str = "kubefit_"
    ) -> GaugeMetricFamily:
        return self._by(name, help, {(): value}, prefix=prefix)

    def _by(
        self, name: str, help: str, values: Values, *labels: str, prefix: str = "kubefit_"
    ) -> GaugeMetricFamily:
        family = GaugeMetricFamily(prefix + name, help, labels=["model", *labels])
        for key, value in values.items():
            if value is not None:
                family.add_metric([self._state.name, *key], value)
        return family


def _sizes(memory: PlannedMemory) -> tuple[int, ...]:
    return memory.weights_bytes, memory.cache_bytes, memory.compute_bytes, memory.reserve_bytes


def _by_part(devices: list[tuple[int, ...]]) -> Values:
    return {
        (f"gpu{index - 1}" if index else "host", part): size
        for index, sizes in enumerate(devices)
        for part, size in zip(_PARTS, sizes, strict=False)
    }
