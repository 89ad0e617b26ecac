"""The sticky plan. It is kept on the Deployment, because a restore from backup drops status."""

from datetime import datetime

from pydantic import ValidationError

from kubefit_core.cluster.names import PLAN, Object, annotation, digest
from kubefit_core.correction import Correction
from kubefit_core.plan import PLAN_VERSION, Plan
from kubefit_core.record import Record
from kubefit_core.spec import ModelSpec
from kubefit_core.units import format_bytes
from kubefit_operator.hardware import nodes
from kubefit_operator.hardware.offers import ClusterOffers, Inventory
from kubefit_operator.hardware.target import Labels, Target
from kubefit_operator.settings import OperatorSettings


def source_hash(spec: ModelSpec, refresh: str) -> str:
    """Of all that decides which files a model serves. They stay pinned until it changes."""
    addresses, digests = zip(*spec.sources().values(), strict=True)
    return digest(*addresses, refresh, *digests)


class PlanInputs(Record):
    """What a plan depends on, mostly as hashes. It is made again only when one changes."""

    source: str
    sizing: str
    engine: str
    correction: Correction | None = None

    @property
    def asked(self) -> tuple[str, str]:
        """The part that the user states."""
        return self.source, self.sizing

    @classmethod
    def of(cls, spec: ModelSpec, refresh: str, settings: OperatorSettings) -> "PlanInputs":
        reach = nodes.node_selector(spec), nodes.tolerations(spec, gpu_taints=False)
        on_gpus = settings.cuda_image, settings.multiple_slices
        return cls(
            source=source_hash(spec, refresh),
            sizing=digest(spec.sizing().to_dict(), reach, bool(spec.cache)),
            engine=digest(PLAN_VERSION, settings.image, spec.placement == "cpu" or on_gpus),
        )


class Recovery(Record):
    """What was learnt from pods that ran out of memory."""

    correction: Correction | None = None
    avoided: tuple[str, ...] = ()
    """Nodes whose cards had less room than others of their kind."""
    proven: bool = False
    """Whether the plan was seen to serve on another node than those."""
    spares_last_pod: bool = False
    """Set while avoiding them is all that a rollout is for, which is not worth an outage."""
    tries: int = 0
    refusal: str | None = None
    """Why there is no plan with the correction."""
    cause: str = ""
    before: dict[str, str] | None = None
    """The plan that first failed, in the words of `recovery.outline`."""


class Stored(Record):
    """All that the Deployment is built from, so it stays as it is while an edit has no plan."""

    inputs: PlanInputs
    spec: ModelSpec
    image: str
    plans: tuple[Plan, ...]
    """One for each shape that fits, the best first."""
    sites: tuple[Target, ...]
    market: str
    """A hash of the offers that the plans were chosen among."""
    moves: int = 0
    """How often the pod was unschedulable and the next shape was tried."""
    runtime_class: str | None = None
    recovery: Recovery | None = None
    question: str | None = None
    """By which another model of the namespace finds these plans, and spares a Job."""
    planned_at: datetime | None = None
    """When the source was read. None for borrowed plans, until it has been read again."""

    @classmethod
    def new(
        cls,
        inputs: PlanInputs,
        spec: ModelSpec,
        plans: tuple[Plan, ...],
        market: ClusterOffers,
        settings: OperatorSettings,
    ) -> "Stored":
        used = {offer for plan in plans for offer in plan.offers}
        return cls(
            inputs=inputs,
            spec=spec,
            image=settings.image if spec.placement == "cpu" else settings.cuda_image,
            plans=plans,
            sites=tuple(site for site in market.targets if site.offer.id in used),
            market=market.digest,
        )

    @classmethod
    def on(cls, deployment: Object | None) -> "Stored | None":
        """None, too, for a plan in a format that this version cannot read: it is made again."""
        try:
            stored = cls.model_validate_json(annotation(deployment, PLAN))
        except ValidationError:
            return None
        return stored.with_known_offers()

    def with_known_offers(self) -> "Stored | None":
        """Without the offers that have no site, and the plans that are then left with no offer.

        No pod could ask for those. None if no plan remains.
        """
        known = {site.offer.id for site in self.sites}
        if self.plans and all(plan.offers and known.issuperset(plan.offers) for plan in self.plans):
            return self
        usable = {
            index: plan.model_copy(update={"offers": offers})
            for index, plan in enumerate(self.plans)
            if (offers := tuple(offer for offer in plan.offers if offer in known))
        }
        if not usable:
            return None
        in_use = self.moves % len(self.plans)
        moves = sum(index < in_use for index in usable)
        return self.model_copy(update={"plans": tuple(usable.values()), "moves": moves})

    def annotation(self) -> str:
        return self.model_dump_json(exclude_none=True, exclude={"spec": {"replicas", "autoscale"}})

    @property
    def plan(self) -> Plan:
        return self.plans[self.moves % len(self.plans)]

    @property
    def plan_sites(self) -> list[Target]:
        """Where the plan in use fits, the preferred first. Pools keep their declared order."""
        by_id = {site.offer.id: site for site in self.sites}
        ranked = [by_id[offer] for offer in self.plan.offers]
        pools = iter([site for site in self.sites if site.pool is not None and site in ranked])
        return [site if site.pool is None else next(pools) for site in ranked]

    @property
    def memory(self) -> str:
        """On the cards of one replica, or on the host if it has none."""
        plan = self.plan
        return format_bytes(sum(gpu.planned_bytes for gpu in plan.gpus) or plan.host_bytes)

    @property
    def is_borrowed(self) -> bool:
        return bool(self.question) and not self.planned_at

    @property
    def awaits_correction(self) -> bool:
        return self.inputs.correction != (self.recovery and self.recovery.correction)

    @property
    def shape(self) -> tuple[str, int]:
        return self.plan_sites[0].offer.resource, self.plan.units

    def with_recovery(self, **changes: object) -> "Stored":
        known = self.recovery and self.recovery.model_copy(update=changes)
        return self.model_copy(update={"recovery": known})

    def site_of(self, labels: Labels) -> Target:
        """Of a node that a pod is on. The scheduler may have chosen any site of the plan."""
        sites = self.plan_sites
        return next((site for site in sites if site.includes(labels)), sites[0])

    def with_runtime_class(
        self, settings: OperatorSettings, inventory: Inventory, *, running: bool
    ) -> "Stored":
        """Pods that work are not restarted because a RuntimeClass came or went."""
        name = settings.runtime_class_name
        if name == "auto":
            if running:
                return self
            name = "nvidia" if "nvidia" in inventory.runtime_classes else ""
        return self.model_copy(update={"runtime_class": name or None})
