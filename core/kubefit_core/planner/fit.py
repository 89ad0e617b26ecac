"""A layout on one offer: what it takes of the cards and of the node."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from kubefit_core.memory import gpu_budget
from kubefit_core.memory.dry_run import Buffers, Measurement
from kubefit_core.memory.host_reserve import checkpoint_bytes, host_reserve
from kubefit_core.offer import Gpu, Offer
from kubefit_core.plan import GpuMemory, Layout, Plan, PlannedMemory
from kubefit_core.planner.demand import Demand
from kubefit_core.planner.search import needs
from kubefit_core.sources.naming import is_remote
from kubefit_core.units import MIB, format_bytes, round_up

_WEIGHTS_PER_THREAD = 512 * MIB
_MOST_THREADS = 8  # decoding is bound by memory bandwidth, which about this many cores saturate
_LEAST_MILLI_CPU = 250  # so that several small models share a small node


@dataclass(frozen=True)
class Fit:
    demand: Demand
    offer: Offer
    gpus: tuple[Gpu, ...]
    units: int
    layout: Layout
    usage: Measurement

    @property
    def spilled(self) -> bool:
        """Whether something that could be on its cards is on the CPU."""
        on_gpu = sum(self.layout.layer_split)
        return bool(self.layout.cpu_expert_layers) or 0 < on_gpu < self.demand.traits.layers

    @cached_property
    def _forecast(self) -> PlannedMemory:
        traits = self.demand.traits
        reserve = host_reserve(
            self.layout,
            vocabulary=traits.vocabulary,
            header_bytes=traits.header_bytes,
            embedding_length=traits.embedding_length,
            gpus=len(self.gpus),
        )
        slack = gpu_budget.host_slack(self.layout, self.usage.host.weights)
        return PlannedMemory(**_parts(self.usage.host, reserve + slack))

    @cached_property
    def forecast_bytes(self) -> int:
        """Of the host, before the parts that depend on what its node has left."""
        on_gpus = zip(self.gpus, needs(self.usage, self.gpus), strict=True)
        unified = sum(need for gpu, need in on_gpus if gpu.unified)
        return round_up(self._forecast.planned_bytes + unified, MIB)

    @property
    def extra_host_bytes(self) -> int:
        """All that the correction asks for, or as much as the node has if that may do."""
        wanted, least = self.demand.correction.host_bytes, self.demand.correction.least_host_bytes
        if self.offer.host_bytes is not None:
            wanted = min(wanted, (self.offer.host_bytes - self.forecast_bytes) // MIB * MIB)
        return round_up(max(wanted, least), MIB)

    @property
    def host_bytes(self) -> int:
        """What it cannot do without."""
        return self.forecast_bytes + self.extra_host_bytes

    def _checkpoint_bytes(self, offer: Offer) -> int:
        """Out of its cards' share of the node, since the pods on the others need theirs."""
        if self.layout.pools:
            return 0
        had = offer.host_bytes
        if had and self.gpus:
            had = had * self.units // (len(offer.gpus) * offer.slices)
        return checkpoint_bytes(
            self.usage,
            stateful=self.demand.traits.stateful,
            host=self._forecast.planned_bytes,
            spare=None if had is None else had - self.host_bytes,
        )

    @property
    def disk_bytes(self) -> int:
        return sum(file.size for file in self.demand.files if is_remote(file))

    @property
    def cpu(self) -> tuple[int, int]:
        """Threads, and the millicores to request. Left out, at most half of a node."""
        if stated := self.demand.sizing.cpu:
            return stated, 1000 * stated
        cores, computed = self.offer.cores or 2 * _MOST_THREADS, self.usage.host.weights
        if self.gpus and not self.spilled:  # one thread feeds the cards
            return 1, min(max(int(1000 * cores / 8), _LEAST_MILLI_CPU), 1000)
        if computed <= _WEIGHTS_PER_THREAD:
            return 1, _LEAST_MILLI_CPU
        threads = max(min(math.ceil(computed / _WEIGHTS_PER_THREAD), _MOST_THREADS, cores // 2), 1)
        return int(threads), int(1000 * min(threads, cores / 2))

    def shortfalls(self, offer: Offer) -> Iterator[str]:
        """What a node of that offer lacks for it, apart from cards."""
        for what, needed, had in (
            ("host memory", self.host_bytes, offer.host_bytes),
            ("disk", self.disk_bytes, offer.disk_bytes),
        ):
            if had is not None and needed > had:
                yield (
                    f"{format_bytes(needed)} of {what} and can have {format_bytes(had)}: "
                    f"{format_bytes(needed - had)} short"
                )
        if offer.cores is not None and self.cpu[1] > 1000 * offer.cores:
            yield f"{self.cpu[1] / 1000:g} cores and can have {offer.cores:g}"

    @property
    def node_holds(self) -> bool:
        return not any(self.shortfalls(self.offer))

    def plan(self, offers: Sequence[Offer]) -> Plan:
        checkpoints = min(map(self._checkpoint_bytes, offers))
        reserve = self._forecast.reserve_bytes + self.extra_host_bytes + checkpoints
        budgets = self.demand.budgets(self.offer, self.gpus, self.units)
        cards = zip(self.gpus, self.usage.gpus, self.usage.scratch, budgets, strict=True)
        return Plan(
            **dict(self.layout),
            placement=self.demand.sizing.placement or "gpu",
            layers=self.demand.traits.layers,
            gpu_layers=sum(self.layout.layer_split),
            flash_attention=self.usage.flash_attention,
            cpu=self.cpu[0],
            milli_cpu=self.cpu[1],
            host_bytes=self.host_bytes + checkpoints,
            extra_host_bytes=self.extra_host_bytes or None,
            checkpoint_bytes=checkpoints,
            disk_bytes=self.disk_bytes,
            host=self._forecast.model_copy(update={"reserve_bytes": reserve}),
            gpus=tuple(
                GpuMemory(
                    product=gpu.product,
                    total_bytes=gpu.total_bytes,
                    usable_bytes=usable,
                    **_parts(buffers, gpu_budget.gpu_reserve(gpu, scratch)),
                )
                for gpu, buffers, scratch, usable in cards
            ),
            units=self.units,
            slices=self.offer.slices if self.gpus and self.offer.sharing != "whole" else None,
            offers=tuple(offer.id for offer in offers),
            files=self.demand.files,
        )


def _parts(buffers: Buffers, reserve: int) -> dict[str, int]:
    parts = buffers._asdict() | {"reserve": reserve}
    return {f"{part}_bytes": size for part, size in parts.items()}
