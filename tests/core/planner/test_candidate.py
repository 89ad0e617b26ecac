from dataclasses import replace

from kubefit_core.files import ModelFile
from kubefit_core.planner.ranking import choose
from kubefit_core.planner.workload import Workload
from kubefit_core.spec import Sizing
from kubefit_core.units import GIB
from tests.core.builders import node


def test_a_download_to_a_claim_takes_none_of_the_nodes_disk(model):
    planning, offers = model("llama-1b"), [node("L4", disk_bytes=GIB)]
    files = (ModelFile(url="https://models.test/m.gguf", size=2 * GIB),)
    workload = Workload(planning.traits, files, Sizing(), planning.measure)
    assert "2.0 GiB of disk" in choose(workload, offers).reason
    (plan,) = choose(replace(workload, has_claim=True), offers)
    assert plan.disk_bytes == 0
