"""A container that asks for no GPU is shown none, although NVIDIA's images ask for all."""

import pytest

from kubefit_operator.hardware.target import LINUX
from kubefit_operator.manifests import job, server
from kubefit_operator.settings import OperatorSettings
from tests.operator import builders as b
from tests.operator import machines as m


def visible_devices(template):
    """By container, the values that it has for NVIDIA's variable."""
    fields = template["spec"]
    return {
        container["name"]: [
            each["value"] for each in container["env"] if each["name"] == "NVIDIA_VISIBLE_DEVICES"
        ]
        for container in fields.get("initContainers", []) + fields["containers"]
    }


@pytest.mark.parametrize(
    "hardware",
    [
        [m.whole("a", "L4")],
        [m.shared("a", "T4", 4, renamed=True)],
        [m.mig_single("a", "1g.10gb", 9728, 7)],
        [m.node("a"), m.resource_slice("a", m.device("NVIDIA L4", "23034Mi"))],
    ],
    ids=["whole", "shared", "mig", "dra"],
)
def test_the_download_sees_no_card_and_the_server_keeps_those_that_it_is_given(hardware):
    stored = b.stored(*hardware, modelSecret="login")
    template = server.server_template(b.OWNER, stored, OperatorSettings())
    assert visible_devices(template) == {"download": ["void"], "server": []}


def test_a_model_on_the_cpu_sees_no_card():
    on_gpu_nodes = {"tolerations": [m.GPU_TAINT]}
    stored = b.stored(m.node("a", LINUX), placement="cpu", modelSecret="login", pod=on_gpu_nodes)
    template = server.server_template(b.OWNER, stored, OperatorSettings())
    assert visible_devices(template) == {"download": ["void"], "server": ["void"]}


def test_the_planning_job_sees_no_card():
    planning = job.planning_job(b.OWNER, b.spec(), (), None, "", OperatorSettings())
    assert visible_devices(planning["spec"]["template"]) == {"planner": ["void"]}
