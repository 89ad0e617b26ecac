"""What a planning Job is asked, and how its plans become the stored record."""

from dataclasses import dataclass
from datetime import datetime

from kubefit_core.cluster.names import Object
from kubefit_core.plan import Plan
from kubefit_core.spec import ModelSpec
from kubefit_operator.cluster.children import Children
from kubefit_operator.hardware.offers import ClusterOffers, Inventory
from kubefit_operator.manifests.job import planning_job
from kubefit_operator.planning import oom
from kubefit_operator.records.failure import PlanningFailure
from kubefit_operator.records.pins import Pin
from kubefit_operator.records.stored import PlanInputs, Stored
from kubefit_operator.settings import OperatorSettings


@dataclass(frozen=True)
class JobRequest:
    spec: ModelSpec
    inputs: PlanInputs
    old: Stored | None
    """The plan that the answer replaces."""
    offered: ClusterOffers
    """These are kept, because nodes may come and go while the answer is being read."""
    settings: OperatorSettings
    manifest: Object
    """The Job, which is named by all that it is asked."""
    last_failure: PlanningFailure | None
    """How the last try at this very request ended."""

    @classmethod
    def of(
        cls,
        model: Object,
        spec: ModelSpec,
        inputs: PlanInputs,
        old: Stored | None,
        refresh: str,
        children: Children,
        settings: OperatorSettings,
    ) -> "JobRequest":
        """Asks for the files that are pinned, with what was learnt from shortages."""
        recovery = oom.carried_over(old, inputs)
        inputs = inputs.changed(correction=recovery and recovery.correction)
        pin = Pin.of(old) if old else Pin.on(model)
        offered = children.cache.market(spec)
        manifest = planning_job(
            children.owner,
            spec,
            offered.offers + offered.cpus,
            pin.files_for(inputs) if pin else None,
            refresh,
            settings,
            children.shared_claims(spec),
            inputs.correction,
        )
        last = PlanningFailure.on(model)
        same = last if last and last.job == manifest["metadata"]["name"] else None
        return cls(spec, inputs, old, offered, settings, manifest, same)

    def record(self, plans: tuple[Plan, ...], inventory: Inventory, now: datetime) -> Stored | None:
        """Returns what to store, or None if no plan is for hardware that was offered."""
        answer = Stored.new(self.inputs, self.spec, plans, self.offered, self.settings)
        if not (stored := answer.with_known_offers()):
            return None
        stored = stored.with_runtime_class(self.settings, inventory, running=False)
        recovery = oom.carried_over(self.old, self.inputs)
        stored = stored.changed(recovery=recovery, planned_at=now)
        return _keeping_the_shape(stored, self.old) if self.old else stored


def _keeping_the_shape(new: Stored, old: Stored) -> Stored:
    """A model that had to move to other cards does not queue for the taken ones again."""
    if (new.inputs.sizing, new.market) != (old.inputs.sizing, old.market) or not old.moves:
        return new
    for moves in range(len(new.plans)):
        moved = new.changed(moves=moves)
        if moved.shape == old.shape and moved.plan.context == new.plan.context:
            return moved
    return new
