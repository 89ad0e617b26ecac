"""Each way that a node can offer GPUs, against the real scheduler.

Every case has nodes of its own, as a group, and all the models are applied at once.
"""

import json
import re
import subprocess

import pytest
from kubernetes.utils import parse_quantity

from kubefit_core.units import GIB, MIB
from tests.cluster import scenes
from tests.operator import machines as m
from tests.operator.machines import GPU

scene = scenes.scene

SLICES = 16
RESERVED = {"key": "team", "value": "research", "effect": "NoSchedule"}


def groups():
    return {
        "mig-single": [
            m.mig_single("mig-small", "1g.10gb", 9728, 7),
            m.mig_single("mig-large", "3g.40gb", 40192, 2),
        ],
        "mig-mixed": [m.mig_mixed("mixed", {"1g.10gb": (9728, 3), "2g.20gb": (19968, 2)})],
        "dra": [m.node("dra-small"), m.node("dra-large", memory="512Gi")],
        "dra-mig": [m.node("dra-mig")],
        "gke": [m.gke("gke-t4", "nvidia-tesla-t4"), m.gke("gke-l4", "nvidia-l4")],
        "karpenter": [m.karpenter("fraction", "l4", 5722), m.karpenter("aws-l4", "l4", 22888)],
        "unified": [m.gb10("spark")],
        "sliced": [m.shared("sliced", "4090", SLICES)],
        "mps": [m.shared("mps", "A100", 4, count=2, sharing="mps", renamed=True)],
        "picky": [
            m.whole("cordoned", "T4", cordoned=True),
            m.whole("reserved", "T4", taints=[RESERVED]),
            m.whole("small-disk", "L4", disk="2Gi"),
            m.whole("small-host", "4090", memory="1Gi"),
            m.whole("open", "A100"),
        ],
        "unknown": [m.node("k3s", resources={GPU: 1})],
    }


@pytest.fixture(scope="module")
def modes(scene):
    for group, nodes in groups().items():
        scene.add(*nodes, group=group)
    l4, a100 = m.device("NVIDIA L4", "23034Mi"), m.device("NVIDIA A100-SXM4-80GB", "80Gi")
    t4, sizeless = m.device("Tesla T4", "15Gi"), m.device("NVIDIA L4", None)
    slices = [m.device("NVIDIA H100", s, p) for s, p in [("4Gi", "1g.5gb"), ("20Gi", "2g.20gb")]]
    scene.add(
        m.device_class("gpu"),
        m.device_class("mig"),
        m.resource_slice("dra-small", sizeless, t4, l4),
        m.resource_slice("dra-large", t4, a100, a100),
        m.resource_slice("dra-mig", *slices),
        {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "nvidia"}
        | {"metadata": {"name": "nvidia"}},
    )
    scene.await_nodes()
    tolerant = {"tolerations": [RESERVED]}
    scene.kubectl.apply(
        scene.weightless("mig-single", "qwen-32b", "mig-single"),
        scene.weightless("mig-mixed", "llama-8b", "mig-mixed", context=65536),
        scene.weightless("dra", "llama-8b", "dra", context=98304),
        scene.weightless("dra-pair", "llama-70b", "dra", cacheTokens=262144),
        scene.weightless("dra-mig", "llama-8b", "dra-mig"),
        scene.weightless("gke", "llama-8b", "gke", context=98304),
        scene.weightless("karpenter", "llama-8b", "karpenter"),
        scene.weightless("unified", "llama-70b", "unified"),
        scene.weightless("chat", "qwen-32b", "sliced"),
        scene.weightless("embedder", "embedder", "sliced"),
        scene.weightless("mps", "llama-8b", "mps"),
        scene.weightless("picky", "llama-8b", "picky"),
        scene.weightless("tolerant", "llama-8b", "picky", pod=tolerant),
        scene.weightless("unknown", "llama-8b", "unknown"),
    )
    return scene


def gpu_bytes(plan):
    parts = ("weightsBytes", "cacheBytes", "computeBytes", "reserveBytes")
    return sum(gpu[part] for gpu in plan["gpus"] for part in parts)


def plan_of(modes, name):
    modes.condition(name, "Planned", "Fits")
    return modes.status(name)["plan"]


@pytest.mark.parametrize(
    ("name", "machine", "resource"),
    [
        ("mig-single", "mig-large", GPU),
        ("mig-mixed", "mixed", "nvidia.com/mig-2g.20gb"),
        ("gke", "gke-l4", GPU),
        ("karpenter", "aws-l4", GPU),
        ("mps", "mps", f"{GPU}.shared"),
        ("picky", "open", GPU),
        ("tolerant", "reserved", GPU),
    ],
)
def test_a_model_gets_the_one_device_that_holds_it(modes, name, machine, resource):
    assert modes.placed(name) == (machine, {resource: 1})
    assert modes.pods(name)[0]["spec"]["runtimeClassName"] == "nvidia"


def test_an_mps_client_keeps_to_its_share(modes):
    assert gpu_bytes(plan_of(modes, "mps")) < 80 * GIB / 4


@pytest.mark.parametrize(
    ("name", "machine", "devices"),
    [
        ("dra", "dra-small", {"gpu-2"}),
        ("dra-pair", "dra-large", {"gpu-1", "gpu-2"}),
        ("dra-mig", "dra-mig", {"gpu-1"}),
    ],
)
def test_a_claim_selects_devices_by_memory(modes, name, machine, devices):
    assert modes.placed(name) == (machine, {})
    [held] = modes.pods(name)[0]["status"]["resourceClaimStatuses"]
    claim = modes.kubectl.get("resourceclaim", held["resourceClaimName"])
    assert {r["device"] for r in claim["status"]["allocation"]["devices"]["results"]} == devices


def test_an_edit_replaces_the_claim_template(modes):
    def templates():
        found = modes.kubectl.get("resourceclaimtemplates", "-l", "kubefit.dev/model=dra")
        return {each["metadata"]["name"] for each in found}

    modes.bound("dra")
    before = templates()
    modes.edit("dra", context=None, gpu={"products": ["T4"]})
    modes.condition("dra", "Planned", "Fits", "T4")
    # No pod becomes ready on these nodes, so the old one stays, and its template with it.
    claims = [pod["spec"]["resourceClaims"][0] for pod in modes.bound("dra", 2)]
    both = {claim["resourceClaimTemplateName"] for claim in claims}
    assert templates() == both > before
    modes.edit("dra", replicas=0)
    modes.eventually(lambda: templates() == both - before)


def test_unified_memory_counts_against_the_pod(modes):
    assert modes.placed("unified") == ("spark", {GPU: 1})
    limits = modes.pods("unified")[0]["spec"]["containers"][0]["resources"]["limits"]
    assert parse_quantity(limits["memory"]) > gpu_bytes(plan_of(modes, "unified")) > 38 * GIB


def test_the_scheduler_packs_a_time_sliced_card_and_never_overfills_it(modes):
    taken = {name: modes.placed(name)[1][GPU] for name in ("chat", "embedder")}
    needs = {name: gpu_bytes(plan_of(modes, name)) for name in taken}
    card = m.CARDS["4090"][1] * MIB
    assert all(needs[name] <= card * taken[name] / SLICES for name in taken)
    assert needs["chat"] > 18 * GIB

    modes.kubectl.apply(modes.weightless("one-more", "llama-8b", "sliced"))

    modes.condition("one-more", "Ready", "Unschedulable", "Insufficient nvidia.com/gpu")
    assert sum(needs.values()) + gpu_bytes(plan_of(modes, "one-more")) > card


def test_unknown_memory_is_fixed_by_the_command_in_the_message(modes):
    message = modes.condition("unknown", "Planned", "DoesNotFit")["message"]
    assert not modes.pods("unknown")
    [command] = re.findall(r"`kubectl (label [^`]* k3s [^`]*)`", message)

    modes.kubectl(*command.replace("<MiB>", "12288").split())

    assert modes.placed("unknown") == ("k3s", {GPU: 1})


def test_the_command_plans_as_the_operator_does(modes):
    model = json.dumps(modes.weightless("picky", "llama-8b", "picky"))
    command = ["kubefit", "plan", "-f", "-", "-o", "json"]
    done = subprocess.run(command, input=model, capture_output=True, text=True, check=True)
    assert json.loads(done.stdout) == plan_of(modes, "picky")
    assert "Left out cordoned: cordoned." in done.stderr
