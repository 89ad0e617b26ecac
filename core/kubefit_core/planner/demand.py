"""What is to be planned, and how much of a card it may have."""

from dataclasses import dataclass, field, replace

from kubefit_core.correction import CardLimit, Correction
from kubefit_core.files import ModelFile
from kubefit_core.memory import gpu_budget
from kubefit_core.memory.dry_run import ModelTraits
from kubefit_core.offer import Gpu, Offer
from kubefit_core.plan import cuda_context
from kubefit_core.spec import Sizing
from kubefit_core.units import parse_bytes


@dataclass(frozen=True)
class Demand:
    """A model and what is asked of it."""

    traits: ModelTraits
    files: tuple[ModelFile, ...]
    sizing: Sizing
    correction: Correction = field(default_factory=Correction)

    def at(self, context: int) -> "Demand":
        """As if that context were stated."""
        return replace(self, sizing=self.sizing.model_copy(update={"context": context}))

    @property
    def headroom(self) -> int:
        stated = self.sizing.gpu and self.sizing.gpu.headroom
        return parse_bytes(stated) if stated else 0

    def budgets(self, offer: Offer, gpus: tuple[Gpu, ...], units: int) -> list[int]:
        """`units` is of whole cards, or of slices of one."""
        taken, of = (1, 1) if offer.sharing == "whole" else (units, offer.slices)
        budgets = []
        for gpu in gpus:
            learnt = [
                room.most_bytes * (taken if room.slices else 1) + cuda_context(gpu.total_bytes)
                for room in self.rooms(offer, gpu)
            ]
            budgets.append(
                min([max(gpu_budget.usable(gpu, self.headroom), 0) * taken // of, *learnt])
            )
        return budgets

    def rooms(self, offer: Offer, gpu: Gpu) -> list[CardLimit]:
        """What was learnt of a whole card holds for its slices too, but not the reverse."""
        return [
            room
            for room in self.correction.rooms
            if room.product == gpu.product and room.slices in (None, offer.slices)
        ]
