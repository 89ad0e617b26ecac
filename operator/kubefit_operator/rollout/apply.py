"""Writes the children that serve a plan. It is handed the plan, the template and the replicas.

The writes come in two halves, between which `reconcile` asks the scaler. The scaler wakes a model
to try a new template, so it must not see one that the API server rejects.
"""

from kubefit_core.cluster.names import annotation
from kubefit_operator.cluster.children import Children
from kubefit_operator.cluster.pods import Pods
from kubefit_operator.manifests import policies, scheduling, server, source
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.records.autoscale import AUTOSCALE_ANNOTATION
from kubefit_operator.rollout import strategy, upgrades
from kubefit_operator.rollout.template import is_live
from kubefit_operator.settings import OperatorSettings
from kubefit_operator.state import Observed, Outcome, Remedy

_MAKING_ROOM = "There is no room for a new pod beside the old ones, so an old one goes first."
_UPGRADING = "Its pods are being replaced, for a new release, new Helm values or its own claim."


async def network_policy(children: Children, settings: OperatorSettings) -> None:
    if settings.allowed_callers is None:
        await children.prune(children.cache.policies, but=None)
    else:
        policy = policies.network_policy(children.owner, settings.allowed_callers)
        await children.apply(children.cache.policies, policy)


async def before_scaling(
    observed: Observed, outcome: Outcome, children: Children, settings: OperatorSettings
) -> None:
    """Writes what the pods need, and gives an autoscaled model its template at its old scale."""
    assert outcome.stored
    await network_policy(children, settings)  # first, so that no pod is ever open to all
    if claim_template := scheduling.claim_template(children.owner, outcome.stored):
        await children.create(children.cache.claim_templates, claim_template)
    await children.apply(children.cache.services, server.service(children.owner))
    record = annotation(observed.deployment, AUTOSCALE_ANNOTATION)
    if record and not is_live(outcome.template, observed):
        replicas = observed.deployment["spec"]["replicas"]
        await _deployment(observed, outcome, children, replicas, record)


async def after_scaling(
    observed: Observed, outcome: Outcome, children: Children, settings: OperatorSettings
) -> None:
    """Writes the Deployment and its budget, and deletes what only old pods needed."""
    assert outcome.stored
    if scaling := outcome.scaling:
        await _deployment(
            observed, outcome, children, scaling.deployment_replicas, scaling.annotation
        )
    else:
        await _deployment(observed, outcome, children, outcome.replicas, "")

    # One replica gets no budget, since no drain could move it. Nor does one with the user's own.
    cache, owner, labels = children.cache, children.owner, outcome.template["metadata"]["labels"]
    users_budgets = cache.budgets.group((owner.namespace, ""))
    if outcome.replicas < 2 or any(policies.selects(each, labels) for each in users_budgets):
        await children.prune(cache.budgets, but=None)
    else:
        patience = outcome.stored.patience_seconds(settings.patience)
        lost = strategy.lost_replicas(observed, outcome, patience)
        await children.apply(cache.budgets, policies.budget(owner, lost))

    # What a rejected template needs stays, or it would be made again at each try.
    finding = outcome.planning.finding
    if not outcome.pods.outdated and not (finding and finding.reason == Reason.REJECTED):
        await children.prune(cache.volume_claims, but=source.cache_claim_in(outcome.template))
        claim_template = scheduling.claim_template(owner, outcome.stored)
        in_use = claim_template["metadata"]["name"] if claim_template else None
        await children.prune(cache.claim_templates, but=in_use)


def news(observed: Observed, outcome: Outcome) -> list[Finding]:
    """Returns what an Event is to say of a rollout that this pass began or hurried."""
    if is_live(outcome.template, observed):
        made_room = outcome.remedy is Remedy.MAKE_ROOM
        return [Finding(Reason.MAKING_ROOM, _MAKING_ROOM)] if made_room else []
    if outcome.stored and outcome.remedy is Remedy.MOVE:
        message = f"No node had room for the pod, so it now asks for {outcome.stored.cards}."
        return [Finding(Reason.TRYING_NEXT_SHAPE, message)]
    return [Finding(Reason.UPGRADING, _UPGRADING)] if outcome.has_upgrade_slot else []


async def _deployment(
    observed: Observed, outcome: Outcome, children: Children, replicas: int, autoscale_record: str
) -> None:
    assert outcome.stored
    # Here even those failed pods count that the scaler has left out of `outcome.pods`.
    pods = Pods.sort(observed.pods.every, outcome.template, observed.now)
    room = 0  # room that was made for one template is not owed to the next
    if is_live(outcome.template, observed):
        made = strategy.room_made(observed.deployment)
        room = made + 1 if outcome.remedy is Remedy.MAKE_ROOM else made
    deployment = server.deployment(
        children.owner,
        outcome.stored,
        outcome.template,
        strategy.replicas(replicas, pods),
        strategy.max_unavailable(pods, room),
        upgrading=upgrades.slot_annotation(outcome),
    )
    deployment["metadata"]["annotations"][AUTOSCALE_ANNOTATION] = autoscale_record
    await children.apply(children.cache.deployments, deployment)
