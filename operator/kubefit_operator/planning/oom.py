"""What is learnt from a pod that ran out of memory. Pure functions.

The lesson is stored at once, and the next plan is asked for with it. Only pods of the newest
template teach, and none while that plan is awaited, so each failed plan counts once.
"""

from collections.abc import Iterator
from dataclasses import replace
from datetime import timedelta

from kubefit_core.cluster.names import REFRESH, Object
from kubefit_core.correction import Correction
from kubefit_core.shortage import Shortage
from kubefit_core.units import format_bytes
from kubefit_operator.cluster.pods import is_ready, last_run, node_of, shortage
from kubefit_operator.hardware.offers import Inventory
from kubefit_operator.manifests.scheduling import SERVER
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.records.stored import PlanInputs, Recovery, Stored
from kubefit_operator.rollout.unschedulable import usable_nodes
from kubefit_operator.rollout.upgrades import HELD
from kubefit_operator.state import Situation

MOST_TRIES = 4  # which the steps of a Correction are sized for
_MOST_AVOIDED = 8
_LONG_RUN = timedelta(days=1)


def outline(stored: Stored) -> dict[str, str]:
    plan = stored.plan
    return {
        "the memory limit": format_bytes(plan.host_bytes),
        "the cache": f"{plan.cache_tokens:,} tokens",
        "the cards": stored.plan_sites[0].cards(plan.units),
        "the layers on them": str(plan.gpu_layers),
        "the layers with experts on the CPU": str(plan.cpu_expert_layers),
        "the micro-batch": f"{plan.micro_batch:,} tokens",
        "the context": f"{plan.context:,} tokens",
    }


def account(stored: Stored) -> str | None:
    """What has changed and why, if a shortage has changed anything."""
    if not (recovery := stored.recovery) or not recovery.before:
        return None
    changes = [
        f"{what} went from {recovery.before[what]} to {now}"
        for what, now in outline(stored).items()
        if recovery.before.get(what, now) != now
    ]
    changes += [f"node {name} is avoided" for name in recovery.avoided]
    return f"{recovery.cause} So {'; '.join(changes) or 'it was planned with more to spare'}."


def _one_bad_node(now: Situation, stored: Stored, inventory: Inventory) -> Recovery | None:
    """Several replicas do not all shrink for one node's cards, while another node could serve.

    With no replica serving elsewhere that is a guess, which costs a try and is made only once.
    """
    known = stored.recovery or Recovery()
    bad = {node_of(pod) for pod in now.pods.current if shortage(pod, SERVER)}
    others = usable_nodes(inventory.nodes.keys() - bad - set(known.avoided), stored, inventory)
    good = {node_of(pod) for pod in now.pods.current if is_ready(pod)} & others
    proven = known.proven or bool(good)
    is_a_fair_guess = not known.tries and len(bad) == 1
    if now.replicas < 2 or not others or not (proven or is_a_fair_guess):
        return None
    if len(avoided := (*known.avoided, *sorted(bad))) > _MOST_AVOIDED:
        return None
    tries = known.tries + (not proven)
    return known.model_copy(update={"avoided": avoided, "proven": proven, "tries": tries})


def _news(now: Situation, stored: Stored) -> Iterator[tuple[Object, Shortage, str]]:
    """The shortages since the plan was made. A pod that outlives a refresh still shows its last."""
    for pod in now.pods.current:
        run = last_run(pod, SERVER)
        if stored.planned_at:
            is_old = run and run[1] < stored.planned_at.replace(microsecond=0)
        else:
            is_old = not stored.question and is_ready(pod)  # the plan's age is not known
        if not is_old and (told := shortage(pod, SERVER)):
            yield pod, *told


def _known(stored: Stored, pod: Object) -> Recovery:
    """After a long run, the tries before it are taken to have worked."""
    known, run = stored.recovery or Recovery(), last_run(pod, SERVER)
    if not run or run[1] - run[0] < _LONG_RUN:
        return known
    correction = known.correction and known.correction.for_new_sizing()
    return known.model_copy(update={"tries": 0, "correction": correction})


def learn(now: Situation, inventory: Inventory) -> Situation:
    if not (stored := now.stored) or stored.awaits_correction:
        return now
    if not (ailing := next(_news(now, stored), None)):
        return now
    pod, short, cause = ailing
    if (known := _known(stored, pod)).tries >= MOST_TRIES:
        return now

    avoiding = _one_bad_node(now, stored, inventory) if short.memory == "gpu" else None
    if not (learnt := avoiding):
        cards = stored.site_of(inventory.labels(node_of(pod))).offer.gpus
        product = cards[0].product if len({card.product for card in cards}) == 1 else None
        correction = (known.correction or Correction()).after(short, stored.plan, product)
        avoided = known.avoided if known.proven else ()
        learnt = known.model_copy(
            update={"correction": correction, "tries": known.tries + 1, "avoided": avoided}
        )
    stored = stored.model_copy(update={"recovery": learnt}).with_recovery(
        cause=cause, before=known.before or outline(stored), spares_last_pod=bool(avoiding)
    )
    news = [Finding(Reason.OUT_OF_MEMORY, cause)]
    if avoiding:
        news.append(Finding(Reason.RECOVERING, str(account(stored))))
    return replace(now, stored=stored, news=(*now.news, *news))


def carried_over(stored: Stored | None, inputs: PlanInputs) -> Recovery | None:
    """What a plan for these inputs starts from. Another model, or a refresh, forgets all."""
    if not stored or not stored.recovery or stored.inputs.source != inputs.source:
        return None
    correction = stored.recovery.correction
    if stored.inputs.sizing != inputs.sizing:
        return Recovery(correction=correction.for_new_sizing()) if correction else None
    return stored.with_recovery(refusal=None, spares_last_pod=False).recovery


def failure(now: Situation) -> Finding | None:
    """Once nothing more will be tried."""
    if not now.stored or not (recovery := now.stored.recovery):
        return None
    if not now.stored.awaits_correction:
        last = next(_news(now, now.stored), None)
        if not last or recovery.tries < MOST_TRIES:
            return None
        why = f"{last[2]} It still does after {MOST_TRIES} tries, so no more are made."
    elif now.upgrade == HELD:
        why = f"{recovery.cause} Planning again takes the new engine. {HELD}"
        return Finding(Reason.RECOVERY_FAILED, why)
    elif recovery.refusal:
        why = f"{recovery.cause} No plan avoids that. {recovery.refusal}"
    else:
        return None
    advice = f"Lower context or concurrency, or remove the cause and set the annotation {REFRESH}."
    return Finding(Reason.RECOVERY_FAILED, f"{why} {advice}")
