"""Writes the children that serve a plan."""

from dataclasses import dataclass, replace
from datetime import datetime

from kubefit_core.cluster.names import REVISION, Object, annotation
from kubefit_operator.autoscale.scaler import Scaler
from kubefit_operator.cluster.children import Children
from kubefit_operator.cluster.pods import Pods
from kubefit_operator.manifests import policies, scheduling, server, source
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.records.autoscale import AUTOSCALE_ANNOTATION
from kubefit_operator.records.stored import Stored
from kubefit_operator.rollout import unschedulable
from kubefit_operator.rollout.cache_volume import Cache, mounting
from kubefit_operator.rollout.unschedulable import Remedy
from kubefit_operator.rollout.upgrades import Upgrades, turn_annotation
from kubefit_operator.settings import OperatorSettings
from kubefit_operator.state import Situation
from kubefit_operator.status import downloads

_MAKING_ROOM = "There is no room for a new pod beside the old ones, so an old one goes first."
_UPGRADING = "Its pods are being replaced, for a new release, new Helm values or its own claim."


def live_template(deployment: Object) -> Object:
    return dict(deployment.get("spec", {}).get("template", {}))


def _same(template: Object, other: Object) -> bool:
    return annotation(template, REVISION) == annotation(other, REVISION)


@dataclass(frozen=True)
class Deploy:
    model: Object
    children: Children
    settings: OperatorSettings
    upgrades: Upgrades
    scaler: Scaler
    time: datetime

    async def apply(self, now: Situation, before: Stored | None, due: Remedy | None) -> Situation:
        """`before` is the plan that the live Deployment was made from."""
        if now.stored is None:
            return now
        children, view, owner = self.children, self.children.view, self.children.owner
        stored = self._with_runtime_class(now.stored, now)
        template, cache, upgrade = await self._choose_template(now, stored, before)
        same = _same(template, live_template(now.deployment))
        pods, news = Pods.sort(children.pods(), template, self.time), list(now.news)
        now = replace(now, stored=stored, pods=pods, upgrade=upgrade)
        # Room made for one template is not owed to the next.
        room = unschedulable.room_made(now.deployment) + (due is Remedy.MAKE_ROOM) if same else 0
        has_turn = self.upgrades.has_turn(self.model, now.deployment)

        async def write(replicas: int, wanted: int, memo: str) -> None:
            keeps_turn = has_turn and unschedulable.is_under_way(pods, wanted)
            deployment = server.deployment(
                owner,
                stored,
                template,
                unschedulable.replicas(replicas, pods),
                unschedulable.max_unavailable(pods, room),
                upgrading=turn_annotation(now) if keeps_turn else "",
            )
            deployment["metadata"]["annotations"][AUTOSCALE_ANNOTATION] = memo
            await children.apply(view.deployments, deployment)

        await self.fence()
        claim = scheduling.claim_template(owner, stored)
        if claim:
            await children.create(view.claim_templates, claim)
        await children.apply(view.services, server.service(owner))
        if not same and (memo := annotation(now.deployment, AUTOSCALE_ANNOTATION)):
            # First as it is scaled now, so that a template that is refused wakes nothing.
            await write(now.deployment["spec"]["replicas"], now.replicas, memo)
        now = self.scaler.decide(self.model, now, template, cache)
        if now.scaling:
            await write(now.scaling.asked, now.replicas, now.scaling.memo)
        else:
            await write(now.replicas, now.replicas, "")
        await self._budget(now, stored, template)
        # What a refused template needs would be made again at each try.
        is_refused = now.progress.finding and now.progress.finding.reason == Reason.REJECTED
        if not pods.outdated and not is_refused:
            await children.prune(view.volume_claims, but=source.cache_claim_in(template))
            await children.prune(
                view.claim_templates, but=claim["metadata"]["name"] if claim else None
            )

        if same and due is Remedy.MAKE_ROOM:
            news.append(Finding(Reason.MAKING_ROOM, _MAKING_ROOM))
        elif not same and due is Remedy.MOVE:
            cards = stored.plan_sites[0].cards(stored.plan.units)
            message = f"No node had room for the pod, so it now asks for {cards}."
            news.append(Finding(Reason.TRYING_NEXT_SHAPE, message))
        elif not same and has_turn:
            news.append(Finding(Reason.UPGRADING, _UPGRADING))
        return replace(now, news=tuple(news))

    async def _choose_template(
        self, now: Situation, stored: Stored, before: Stored | None
    ) -> tuple[Object, Cache, str | None]:
        """With the model's own claim, and why an upgrade waits.

        A change that neither the spec nor the plan asks for, such as a first claim, goes along with
        a plan that is on its way, or else takes its turn.
        """
        live, waits = live_template(now.deployment), now.upgrade
        mounted = source.cache_claim_in(live)
        cache = await self.scaler.cache(self.model, self.children, now, may_add=bool(mounted))
        template = self._template(stored, cache.name)
        if (
            before
            and (cache.is_due or not _same(template, live))
            and template == self._template(self._with_runtime_class(before, now), mounted)
        ):
            if not (waits or now.progress.finding):
                waits = self.upgrades.take_turn(
                    self.model, working=now.is_working, serving=bool(now.pods.ready)
                )
            if waits or now.progress.finding:
                return live, cache, waits
        if cache.is_due:
            cache = await self.scaler.cache(self.model, self.children, now, may_add=True)
            template = self._template(stored, cache.name)
        return template, cache, waits

    def _with_runtime_class(self, stored: Stored, now: Situation) -> Stored:
        inventory, running = self.children.view.inventory, bool(now.pods.ready)
        return stored.with_runtime_class(self.settings, inventory, running=running)

    def _template(self, stored: Stored, own_claim: str | None) -> Object:
        claims, owner = self.children.view.volume_claims, self.children.owner
        shared = downloads.shared_claims(claims, owner.namespace, stored.spec)
        return server.server_template(owner, mounting(stored, own_claim), self.settings, shared)

    async def fence(self) -> None:
        """Writes the NetworkPolicy: before the pods, so that none is ever open to all."""
        children, callers = self.children, self.settings.allowed_callers
        if callers is None:
            await children.prune(children.view.policies, but=None)
        else:
            policy = policies.network_policy(children.owner, callers)
            await children.apply(children.view.policies, policy)

    async def _budget(self, now: Situation, stored: Stored, template: Object) -> None:
        """None for one replica, which no drain could move, or beside a budget of the user's."""
        children, owner, budgets = self.children, self.children.owner, self.children.view.budgets
        labels = template["metadata"]["labels"]
        theirs = budgets.group((owner.namespace, ""))
        if now.replicas < 2 or any(policies.selects(budget, labels) for budget in theirs):
            await children.prune(budgets, but=None)
        else:
            patience = unschedulable.patience_seconds(stored, self.settings.patience)
            lost = unschedulable.lost(now, patience, self.time)
            await children.apply(budgets, policies.budget(owner, lost))
