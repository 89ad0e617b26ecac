"""Edits, upgrades and shortages that meet one another."""

from datetime import UTC, datetime, timedelta

import pytest

from kubefit_core.cluster import api
from kubefit_core.cluster.names import HOLD, REFRESH
from kubefit_core.plan import Refusal
from kubefit_core.planning_job import PlanAnswer
from tests.operator.world import World, fits

ERROR, REFUSAL = (
    PlanAnswer(error="it answered 401"),
    PlanAnswer(refusal=Refusal(reason="too large")),
)


def killed(ago=timedelta()):
    end = (datetime.now(UTC) - ago).isoformat()
    ending = {"reason": "OOMKilled", "exitCode": 137, "startedAt": end, "finishedAt": end}
    return {"lastState": {"terminated": ending}}


def serving(*names, **annotations):
    world = World()
    for name in names:
        world.declare(name, annotations.get(name, ()))
        world.serve(name)
    return world


def image(world, name):
    return world.deployment(name)["spec"]["template"]["spec"]["containers"][0]["image"]


def test_an_upgrade_goes_a_few_at_a_time_and_past_a_held_model():
    world = serving(*"abcde", a={HOLD: "true"})
    world.start(cuda_image="new", upgrades_at_once=2)
    world.settle()
    first = [name for name in "abcde" if image(world, name) == "new"]
    assert len(first) == 2
    for name in first:
        world.serve(name)
    assert [image(world, name) == "new" for name in "abcde"] == [False, True, True, True, True]


@pytest.mark.parametrize("answer", [ERROR, REFUSAL])
def test_an_upgrade_that_cannot_be_planned_is_asked_for_once_and_changes_no_pod(answer):
    world = serving(*"abcde")
    before = [world.deployment(name)["spec"] for name in "abcde"]
    world.start(cuda_image="new", scrape_annotations=False)
    world.planner, world.asked = lambda _: answer, []
    world.settle()
    assert len(world.asked) == 5
    assert [world.deployment(name)["spec"] for name in "abcde"] == before


@pytest.mark.parametrize("answer", [ERROR, REFUSAL])
def test_a_model_recovers_while_an_edit_of_it_has_no_plan(answer):
    world = serving("a")
    limit = world.stored("a").plan.host_bytes
    world.planner = lambda request: answer if "typo" in request.spec.model else fits(request)
    world.declare("a", model="hf://org/typo")
    world.serve("a", **killed())
    assert world.stored("a").plan.host_bytes > limit
    assert world.reason("a", "Degraded") == "EditNotApplied"


def test_a_refresh_ends_a_failed_recovery_although_the_pod_remembers():
    world = serving("a")
    world.planner = lambda request: REFUSAL if request.correction else fits(request)
    world.serve("a", **killed())
    assert world.reason("a", "Stalled") == "RecoveryFailed"
    world.serve("a", **killed(ago=timedelta(minutes=1)))
    world.declare("a", {REFRESH: "1"})
    assert world.reason("a", "Degraded") == "AsSpecified"


def test_a_service_that_lost_its_annotation_is_still_repaired():
    world = serving("a")
    service = world.objects[api.SERVICES, ("team", "a")]
    bare = {"metadata": service["metadata"] | {"annotations": {}}, "spec": {"selector": {}}}
    world.put(api.SERVICES, service | bare)
    world.settle()
    assert world.objects[api.SERVICES, ("team", "a")]["spec"] == service["spec"]


@pytest.mark.parametrize("in_the_foreground", [False, True])
@pytest.mark.parametrize("kind", [api.SERVICES, api.DEPLOYMENTS], ids=lambda kind: kind.plural)
def test_nothing_is_made_for_a_model_whose_deletion_is_not_yet_heard_of(kind, in_the_foreground):
    world = serving("a")
    stored = world.objects.pop(place := (api.MODELS, ("team", "a")))
    if in_the_foreground:
        ending = {"deletionTimestamp": "2027-01-01T00:00:00Z", "resourceVersion": "999"}
        world.objects[place] = stored | {"metadata": stored["metadata"] | ending}
    writes = world.writes

    world.remove(kind, *world.every(kind))
    world.settle()

    assert world.writes == writes


def test_a_failed_job_is_tried_again_when_the_clock_says_so():
    world = World()
    world.planner = lambda _: ERROR
    world.declare("a")
    world.planner = fits
    world.declare("a")
    assert (len(world.asked), world.reason("a", "Planned")) == (1, "SourceError")

    world.clock.now = lambda: datetime.now(UTC) + timedelta(seconds=6)
    world.declare("a")
    assert (len(world.asked), world.reason("a", "Planned")) == (2, "Fits")
