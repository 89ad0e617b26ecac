"""What `Degraded` says that a shortage has changed."""

from kubefit_operator.planning import oom
from kubefit_operator.records.stored import Recovery
from tests.operator import builders as b
from tests.operator.machines import whole


def test_experts_that_moved_to_the_cpu_are_told():
    first = b.stored(whole("a", "L4"))
    plan = first.plan.model_copy(update={"cpu_expert_layers": 4})
    learnt = Recovery(cause="GPU 0 is short.", before=oom.outline(first))
    account = oom.account(first.model_copy(update={"plans": (plan,), "recovery": learnt}))
    assert account == "GPU 0 is short. So the layers with experts on the CPU went from 0 to 4."
