"""The real scheduler, given T4, L4, A100 and 8×H100 machines, and models with no weights."""

import pytest

from tests.cluster import scenes
from tests.operator.machines import GPU, discovered, node, whole

scene = scenes.scene

LONGEST_NAME = ".".join(["7" + "b" * 62] * 3 + ["c" * 61])


@pytest.fixture(scope="module")
def fleet(scene):
    # The smaller the card, the smaller the machine: the scheduler itself likes large, empty ones.
    scene.add(
        whole("t4", "T4", 4, memory="15Gi"),
        whole("l4", "L4", memory="30Gi"),
        whole("a100", "A100", memory="160Gi"),
        whole("h100", "H100", 8, memory="1800Gi"),
    )
    scene.await_nodes()
    scene.kubectl.apply(
        scene.weightless("llama-3.1-8b", "llama-8b"),
        scene.weightless("llama-3-1-8b", "llama-8b", context=98304),
        scene.weightless(LONGEST_NAME, "llama-70b"),
        scene.weightless("busy-70b", "llama-70b", cacheTokens=262144),
        scene.weightless("huge-70b", "llama-70b", cacheTokens=262144, gpu={"maxCount": 1}),
    )
    return scene


@pytest.mark.parametrize(
    ("name", "machine", "cards", "column"),
    [
        ("llama-3.1-8b", "t4", 1, "T4"),
        ("llama-3-1-8b", "l4", 1, "L4"),
        pytest.param(LONGEST_NAME, "a100", 1, "A100-80GB", id="253-characters"),
        ("busy-70b", "h100", 2, "2×H100"),
    ],
)
def test_a_model_gets_the_fewest_then_smallest_cards(fleet, name, machine, cards, column):
    assert fleet.placed(name) == (machine, {GPU: cards})
    fleet.eventually(lambda: fleet.status(name).get("gpu") == column)
    status = fleet.status(name)
    row = fleet.kubectl("get", "md", name, "--no-headers").split()
    assert row[4:-1] == [column, *status["memory"].split(), str(status["plan"]["context"])]
    assert "Fits" in fleet.eventually(lambda: fleet.reasons(name))


def test_each_service_selects_only_its_own_pod(fleet):
    for name in ("llama-3.1-8b", "llama-3-1-8b", LONGEST_NAME):
        [pod] = fleet.bound(name)
        service = fleet.eventually(lambda name=name: fleet.status(name).get("url"))
        selector = fleet.kubectl.get("service", service[7:].split(".")[0])["spec"]["selector"]
        selected = fleet.kubectl.get("pods", "-l", ",".join(map("=".join, selector.items())))
        assert [each["metadata"]["uid"] for each in selected] == [pod["metadata"]["uid"]]


def test_scaling_keeps_the_plan_and_the_pod(fleet):
    [first] = fleet.bound("llama-3.1-8b")
    fleet.kubectl("scale", "md", "llama-3.1-8b", "--replicas=3")
    pods = fleet.bound("llama-3.1-8b", 3)
    assert first["metadata"]["uid"] in {pod["metadata"]["uid"] for pod in pods}
    assert len({pod["metadata"]["labels"]["pod-template-hash"] for pod in pods}) == 1


def test_a_model_that_fits_nowhere_waits_for_a_node_that_holds_it(fleet):
    refusal = fleet.condition("huge-70b", "Planned", "DoesNotFit")
    assert refusal["status"] == "False"
    assert "GiB short" in refusal["message"]
    assert "maxCount: 2" in refusal["message"]
    assert fleet.status("huge-70b")["plan"]["fits"] is False
    assert not fleet.pods("huge-70b")
    others = {pod["metadata"]["uid"] for pod in fleet.bound("busy-70b")}

    fleet.add(node("h200", discovered("NVIDIA-H200", 143771, 1), {GPU: 1}))

    assert fleet.placed("huge-70b") == ("h200", {GPU: 1})
    assert {pod["metadata"]["uid"] for pod in fleet.pods("busy-70b")} == others
    fleet.eventually(lambda: not fleet.kubectl.get("jobs"))


def test_deleting_a_model_deletes_its_children(fleet):
    fleet.bound("busy-70b")
    fleet.kubectl("delete", "md", "busy-70b")
    children = ("deployments,services", "-l", "kubefit.dev/model=busy-70b")
    fleet.eventually(lambda: not fleet.kubectl.get(*children) and not fleet.pods("busy-70b"))
