"""Whatever one model says or holds, it and the others are still reconciled."""

import json

import pytest
from prometheus_client import generate_latest

from dev import crd
from kubefit_core.cluster import api
from kubefit_core.cluster.mirror import Mirror
from kubefit_core.cluster.names import PLAN
from kubefit_core.planning_job import PlanAnswer
from kubefit_operator.metrics import OperatorMetrics
from tests.operator import builders as b
from tests.operator.machines import whole
from tests.operator.world import World, fits


def test_a_kind_of_node_may_leave_while_the_answer_is_read():
    world = World()
    t4 = world.put(api.NODES, whole("t4", "T4"))

    def planner(request):
        if t4 in world.every(api.NODES):
            world.remove(api.NODES, t4)
        return fits(request)

    world.planner = planner
    world.declare("a")
    world.serve("a")

    assert world.reason("a", "Ready") == "Serving"
    assert world.model("a")["status"]["gpu"] == "L4"


@pytest.mark.parametrize("lost", [["T4"], ["T4", "L4"]], ids=str)
def test_a_stored_plan_that_names_an_offer_with_no_site_is_mended(lost):
    world = World()
    world.put(api.NODES, whole("t4", "T4"))
    world.declare("a")
    deployment, files = world.deployment("a"), world.stored("a").plan.files
    stored = json.loads(deployment["metadata"]["annotations"][PLAN])
    stored["sites"] = [s for s in stored["sites"] if s["offer"]["gpus"][0]["product"] not in lost]
    deployment["metadata"]["annotations"][PLAN] = json.dumps(stored)

    world.put(api.DEPLOYMENTS, deployment)
    world.declare("a", replicas=2)

    assert world.deployment("a")["spec"]["replicas"] == 2
    assert world.stored("a").plan.files == files


@pytest.mark.parametrize("offers", [(), ("made-up",)], ids=str)
def test_an_answer_for_hardware_that_was_not_offered_is_a_failure_in_status(offers):
    world = World()
    world.planner = lambda request: PlanAnswer(
        plans=(fits(request).plans[0].model_copy(update={"offers": offers}),)
    )
    world.declare("a")
    assert world.reason("a", "Planned") == "PlanningFailed"


@pytest.mark.parametrize(
    "status",
    [
        {"conditions": [{"type": "Ready", "status": "True"}]},
        {"conditions": [{"type": "AnotherToolsOwn", "status": "True"}]},
        {"plan": b.stored(whole("a", "L4")).plan.to_dict() | {"hostBytes": 10**400}},
    ],
    ids=["no reason", "another's condition", "an absurd plan"],
)
def test_one_models_status_does_not_fail_the_scrape(status):
    metrics = OperatorMetrics()
    metrics.see(("team", "odd"), {"status": status})
    metrics.see(("team", "sound"), {"status": {"readyReplicas": 3}})
    scrape = generate_latest(metrics.registry).decode()
    assert 'kubefit_model_replicas_ready{model="sound",namespace="team"} 3.0' in scrape


def test_an_object_that_cannot_be_read_or_acted_on_keeps_no_other_from_the_mirror():
    mirror, told = Mirror(api.PODS, trim=lambda pod: {"size": int(pod["size"])}), []
    mirror.listeners += [lambda pod: 1 / pod["size"], told.append]
    for name, size in (("unreadable", "many"), ("troublesome", "0"), ("sound", "1")):
        mirror.put({"metadata": {"name": name, "resourceVersion": "1"}, "size": size})
    assert list(mirror) == told == [{"size": 0}, {"size": 1}]


def test_no_part_of_a_spec_can_be_nested_deeper_than_python_reads_json():
    assert "preserve-unknown-fields" not in json.dumps(crd.schema()["properties"]["spec"])
