"""Chooses the pod template that a model's Deployment is to have.

A change that comes from the spec or the plan is rolled out at once. Any other change, such as a new
Helm value or a first cache volume, is an upgrade. It goes along with a plan that is on its way, or
else waits for a slot. Until then the Deployment keeps the template that it has.
"""

from dataclasses import dataclass, replace

from kubefit_core.cluster.names import REVISION, Object, annotation
from kubefit_core.spec import CacheSpec
from kubefit_operator.cluster.children import Children
from kubefit_operator.cluster.pods import Pods
from kubefit_operator.manifests import server, source
from kubefit_operator.records.stored import Stored
from kubefit_operator.rollout.upgrades import UpgradeSlots
from kubefit_operator.settings import OperatorSettings
from kubefit_operator.state import Observed, Outcome


def is_live(template: Object, observed: Observed) -> bool:
    """Says whether the Deployment has this template already."""
    return annotation(template, REVISION) == annotation(observed.template, REVISION)


@dataclass(frozen=True)
class TemplateStep:
    observed: Observed
    children: Children
    settings: OperatorSettings
    upgrade_slots: UpgradeSlots

    @property
    def mounted_claim(self) -> str | None:
        return source.cache_claim_in(self.observed.template)

    def decide(self, outcome: Outcome) -> Outcome:
        """Returns the outcome with its template, and with its pods sorted against that."""
        assert outcome.stored
        observed, volume, wait = self.observed, outcome.volume, outcome.upgrade_wait
        stored = self._with_runtime_class(outcome.stored)
        template = self._build(stored, volume.name)
        will_change = volume.is_due or not is_live(template, observed)
        if will_change and self._is_unasked_for(template):
            if not (wait or outcome.planning.finding):
                wait = self.upgrade_slots.take(
                    observed.model, working=observed.is_working, serving=bool(observed.pods.ready)
                )
            if wait or outcome.planning.finding:
                template, volume = observed.template, replace(volume, is_due=False)
        return replace(
            outcome,
            stored=stored,
            template=template,
            pods=Pods.sort(observed.pods.every, template, observed.now),
            volume=volume,
            upgrade_wait=wait,
            has_upgrade_slot=self.upgrade_slots.has_slot(observed.model, observed.deployment),
        )

    def _is_unasked_for(self, template: Object) -> bool:
        """Says whether the plan that the Deployment already has would give this template too."""
        live = self.observed.stored
        if live is None:
            return False
        return template == self._build(self._with_runtime_class(live), self.mounted_claim)

    def _with_runtime_class(self, stored: Stored) -> Stored:
        inventory, running = self.children.cache.inventory, bool(self.observed.pods.ready)
        return stored.with_runtime_class(self.settings, inventory, running=running)

    def _build(self, stored: Stored, own_claim: str | None) -> Object:
        shared = self.children.shared_claims(stored.spec)
        if own_claim and not stored.spec.cache:  # it is mounted as if the spec named it
            spec = stored.spec.changed(cache=CacheSpec(claim=own_claim))
            stored = stored.changed(spec=spec)
        return server.server_template(self.children.owner, stored, self.settings, shared)
