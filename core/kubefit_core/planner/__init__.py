"""Header in, plan out.

This module is the edge that reads sources and starts dry runs. `choice.choose` decides.
"""

import sys
from collections.abc import Sequence

from kubefit_core import sources
from kubefit_core.correction import Correction
from kubefit_core.errors import KubefitError
from kubefit_core.files import ModelFile, by_role
from kubefit_core.memory.dry_run import UnsupportedError
from kubefit_core.offer import Offer
from kubefit_core.plan import Plan, Refusal
from kubefit_core.planner.child import DryRunner
from kubefit_core.planner.choice import MOST_PLANS, choose
from kubefit_core.planner.demand import Demand
from kubefit_core.planning_job import PlanAnswer, PlanRequest
from kubefit_core.spec import ModelSpec


def answer(request: PlanRequest) -> PlanAnswer:
    """For a planning Job: every outcome is an answer."""
    try:
        with DryRunner() as runner:
            outcome = _plan(
                runner, request.spec, request.offers, MOST_PLANS, request.files, request.correction
            )
    except KubefitError as error:
        return PlanAnswer(error=str(error))
    if isinstance(outcome, Refusal):
        return PlanAnswer(refusal=outcome)
    return PlanAnswer(plans=tuple(outcome))


def plan_on(spec: ModelSpec, offers: Sequence[Offer]) -> Plan | Refusal:
    """The best plan. Raises KubefitError if the model cannot be read."""
    with DryRunner() as runner:
        outcome = _plan(runner, spec, offers, 1)
    return outcome if isinstance(outcome, Refusal) else outcome[0]


def plan_here(spec: ModelSpec) -> Plan | Refusal:
    """On this machine's GPUs, else its CPU. Raises KubefitError if the model cannot be read."""
    from kubefit_core.planner import machine

    with DryRunner() as runner:
        gpus = [] if spec.placement == "cpu" else runner.gpus()
        if not gpus and spec.placement != "cpu" and (failure := runner.cuda_failure()):
            print(f"No GPU can be used: {failure}.", file=sys.stderr)
        if not gpus and not spec.placement:
            spec = spec.model_copy(update={"placement": "cpu"})
        offer = machine.offer(gpus)
        outcome = _plan(runner, spec, [offer, offer.model_copy(update={"gpus": ()})], 1)
    if isinstance(outcome, Refusal):
        return outcome
    threads = spec.cpu or max(int(offer.cores or 1), 1)
    return outcome[0].model_copy(update={"cpu": threads, "milli_cpu": 1000 * threads})


def _plan(
    runner: DryRunner,
    spec: ModelSpec,
    offers: Sequence[Offer],
    most: int,
    files: tuple[ModelFile, ...] | None = None,
    correction: Correction | None = None,
) -> list[Plan] | Refusal:
    files = sources.complete(spec.model, files) if files else sources.pin(spec.sources())
    try:
        traits = runner.inspect(sources.read_headers(by_role(files)["model"]))
    except UnsupportedError as error:
        return Refusal(reason=str(error))
    if spec.cache:  # the download takes none of the node's disk
        offers = [offer.model_copy(update={"disk_bytes": None}) for offer in offers]
    demand = Demand(traits, files, spec.sizing(), correction or Correction())
    outcome = choose(demand, offers, runner.measure, most)
    if isinstance(outcome, Refusal) or not spec.cache:
        return outcome
    return [plan.model_copy(update={"disk_bytes": 0}) for plan in outcome]
