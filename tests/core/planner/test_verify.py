import pytest

from dev import tiny
from kubefit_core.correction import Correction
from kubefit_core.errors import KubefitError
from kubefit_core.llama.load import load
from kubefit_core.llama.stand_in import StandIn
from kubefit_core.memory.dry_run import Kernels
from kubefit_core.offer import Offer
from kubefit_core.planner import verify
from kubefit_core.shortage import Shortage, ShortageError
from tests.core.builders import card, node


@pytest.fixture
def installed():
    """Stand-ins for the cards that a pod finds, each a product and its free MiB."""
    alive = []

    def install(*found):
        gpus = [card(name).model_copy(update={"free_bytes": mib << 20}) for name, mib in found]
        alive[:] = [StandIn(Kernels.of(gpu)) for gpu in gpus]
        return {stand_in.device: gpu for stand_in, gpu in zip(alive, gpus, strict=True)}

    return install


def with_host(plan, **sizes):
    return plan.model_copy(update={"host": plan.host.model_copy(update=sizes)})


def test_a_plan_for_a_gpu_never_falls_back_to_the_cpu(model, installed):
    small, large = model("llama-8b"), model("llama-70b")
    with pytest.raises(KubefitError, match="needs 1 GPU and the engine found no GPU") as raised:
        verify.check_on({}, small.path, small(node("T4")))
    assert not isinstance(raised.value, ShortageError)
    with pytest.raises(KubefitError, match="needs 2 GPUs and the engine found 1"):
        verify.check_on(installed(("L4", 22510)), large.path, large(node("L4", 2)))


# Free memory as public logs of idle cards give it; docs/accuracy.md links to them.
@pytest.mark.parametrize(
    ("product", "free"),
    [("T4", 14807), ("A10G", 22221), ("RTX-4090", 23757), ("V100S", 32087), ("A100", 39903)],
)
def test_a_plan_that_fills_a_card_passes_on_the_real_idle_card(model, installed, product, free):
    planning, cards = model("llama-8b"), installed((product, free))
    plan = planning(node(product))
    assert plan.gpus[0].planned_bytes > 0.97 * plan.gpus[0].usable_bytes
    assert verify.check_on(cards, planning.path, plan) == list(cards)


def test_a_card_with_too_little_free_is_reported_with_the_shortfall(model, installed):
    planning = model("llama-8b")
    plan = planning(node("T4"))
    with pytest.raises(KubefitError, match=r"GPU 0 \(T4\) has 11.7 GiB free .* 2.\d GiB short"):
        verify.check_on(installed(("T4", 12000)), planning.path, plan)
    beside_others = planning(node("T4"), gpu={"headroom": "3Gi"})
    assert verify.check_on(installed(("T4", 12000)), planning.path, beside_others)


def test_each_part_goes_to_a_card_that_holds_it_whatever_their_order(model, installed):
    planning = model("gemma-27b")
    plan = planning(Offer(id="desk", gpus=(card(16), card(12))))
    cards = installed((12, 11900), (4, 3900), (16, 15900))
    devices = verify.check_on(cards, planning.path, plan)
    assert [cards[device].product for device in devices] == ["G16", "G12"]


def test_host_buffers_beyond_the_plan_are_reported(planning, tmp_path):
    path = tiny.make("dense", tmp_path)
    plan = planning(path)(node(), placement="cpu")
    assert verify.check(path, plan) == []
    with pytest.raises(KubefitError, match=r"7\.9 MiB more than the plan allows"):
        verify.check(path, with_host(plan, cache_bytes=0))


def test_a_processor_that_would_repack_beyond_the_plan_does_not_repack(planning, tmp_path):
    """As if the planning Job's processor had kept a tied matrix once, and the pod's keeps two."""
    path = tiny.make("dense", tmp_path, quantization="Q4_0", tied=True, types={"embd": "Q4_0"})
    plan = planning(path)(node(), placement="cpu")
    unpacked = path.stat().st_size
    if plan.host.weights_bytes <= unpacked:
        pytest.skip("this processor does not repack Q4_0")
    frugal = with_host(plan, weights_bytes=plan.host.weights_bytes - 288 * 128 * 18 // 32)
    verify.check(path, frugal)
    with load(path, frugal) as loaded:
        assert loaded.breakdown().host.weights <= frugal.host.weights_bytes


def test_the_plan_made_after_a_shortfall_passes_on_the_same_busy_card(model, installed):
    planning, busy = model("llama-8b"), installed(("T4", 9000))
    first = planning(node("T4"))
    with pytest.raises(ShortageError) as raised:
        verify.check_on(busy, planning.path, first)
    correction = Correction().after(raised.value.shortage, first, "T4")
    plan = planning(node("T4"), correction=correction)
    assert verify.check_on(busy, planning.path, plan) == list(busy)
    assert plan.gpus[0].own_bytes > 8400 << 20


def test_host_memory_that_was_added_is_allowed_for_buffers(planning, tmp_path):
    path = tiny.make("dense", tmp_path)
    plan = planning(path)(node(), placement="cpu")
    correction = Correction().after(Shortage(memory="host"), plan, None)
    plan = planning(path)(node(), placement="cpu", correction=correction)
    assert verify.check(path, with_host(plan, cache_bytes=0)) == []
