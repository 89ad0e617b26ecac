import pytest

from kubefit_core.offer import Offer
from kubefit_core.units import GIB, MIB
from tests.core.builders import Toy, card, needed, node

FLEET = node("H100", 8), node("A100-80GB"), node("L4", 4), node("T4")


def products(plan):
    return [gpu.product for gpu in plan.gpus]


@pytest.mark.parametrize(
    ("gib", "expected"),
    [(5, ["T4"]), (18, ["L4"]), (40, ["H100"]), (100, ["H100"] * 2), (500, ["H100"] * 7)],
)
def test_takes_the_fewest_then_the_smallest_cards(gib, expected):
    plan = Toy(gib, blocks=80, token_bytes=1024)(*FLEET)
    assert (products(plan), plan.units) == (expected, len(expected))


def test_a_plan_lists_every_offer_of_its_shape_that_fits_the_smallest_first():
    one, two = Toy(25).plans(*FLEET)
    assert (one.units, one.offers) == (1, ("8xH100", "1xA100-80GB"))
    assert (two.units, two.offers) == (2, ("4xL4",))


def test_other_resources_are_other_shapes():
    slice_ = node(10, resource="nvidia.com/mig-1g.10gb")
    assert [plan.offers for plan in Toy(5).plans(node("T4"), slice_)] == [("1x10",), ("1xT4",)]


def test_the_order_of_the_offers_decides_between_cards_of_one_size():
    assert Toy(5)(node("L4"), node("A10G")).offers == ("1xL4", "1xA10G")
    assert Toy(5)(node("A10G"), node("L4")).offers == ("1xA10G", "1xL4")


def test_unequal_cards_each_get_what_they_hold():
    plan = Toy(22)(Offer(id="desk", gpus=(card(12), card(16))), context=8192, cache_tokens=8192)
    assert products(plan) == ["G16", "G12"]
    assert plan.layer_split[0] > plan.layer_split[1]
    spare = [gpu.usable_bytes - gpu.planned_bytes for gpu in plan.gpus]
    assert min(spare) > 0 and max(spare) - min(spare) < 22 * GIB / 33 * 1.1


def test_of_one_machines_cards_the_smallest_that_fits_is_taken():
    assert products(Toy(9)(Offer(id="desk", gpus=(card(24), card(8), card(12))))) == ["G12"]


def test_products_count_and_headroom_limit_the_choice():
    assert products(Toy(5)(*FLEET, gpu={"products": [" a100 "]})) == ["A100-80GB"]
    assert not Toy(100)(*FLEET, gpu={"max_count": 1}).fits
    assert products(Toy(12)(*FLEET)) == ["T4"]
    assert products(Toy(12)(*FLEET, gpu={"headroom": "2Gi"})) == ["L4"]


def test_the_context_grows_first_then_the_cache_and_both_stop_at_their_limits():
    tight, roomy, vast = (Toy(10)(node(size), concurrency=8) for size in (14, 24, 80))
    assert 8192 < tight.context == tight.cache_tokens < 32768
    assert roomy.context == 32768 < roomy.cache_tokens < 8 * 32768
    assert (vast.context, vast.cache_tokens) == (32768, 8 * 32768)
    for plan in (tight, roomy):
        assert plan.gpus[0].planned_bytes > 0.97 * plan.gpus[0].usable_bytes


def test_a_stated_cache_is_kept_and_the_context_uses_it():
    assert Toy(5)(node(80), cache_tokens=20000).context == 20000
    assert Toy(5)(node(80), cache_tokens=2048).context == 2048


def test_a_longer_context_in_a_stated_cache_must_fit_the_node_too():
    least = needed(Toy(5).plain(node(80), context=8192, cache_tokens=32768))
    assert Toy(5)(node(80, host_bytes=least), cache_tokens=32768).host_bytes == least


def test_growth_stops_at_the_nodes_memory():
    free = Toy(5)(node(80))
    held = Toy(5)(node(80, host_bytes=free.host_bytes - 100 * MIB))
    assert 8192 < held.cache_tokens < free.cache_tokens


def test_a_node_too_small_for_the_grown_plan_gets_a_plan_of_its_own():
    least = needed(Toy(5)(node(24), context=8192, cache_tokens=8192))
    first, second = Toy(5).plans(node(24), node(40, host_bytes=least + 10 * MIB))
    assert (first.offers, second.offers) == (("1x24",), ("1x40",))


@pytest.mark.parametrize("sharing", ["mps", "timeSlicing"])
def test_a_shared_card_gives_one_share_and_is_not_grown_into(sharing):
    shared = node(80, 2, sharing=sharing, slices=4)
    plan = Toy(5)(shared)
    assert (plan.units, plan.context, plan.cache_tokens) == (1, 8192, 16384)
    assert plan.gpus[0].usable_bytes < 20 * GIB
    assert "a pod's share of 1 × G80" in Toy(25)(shared).reason


def test_on_one_time_sliced_card_a_plan_takes_the_slices_it_needs():
    sliced = node(24, sharing="timeSlicing", slices=12, max_slices=12)
    plan = Toy(5)(sliced)
    (gpu,) = plan.gpus
    assert plan.units == 4
    assert gpu.usable_bytes * 3 / 4 < gpu.planned_bytes <= gpu.usable_bytes


def test_unified_memory_counts_against_the_pod():
    plan = Toy(20)(node("GB10", host_bytes=110 * GIB))
    assert plan.host_bytes >= plan.gpus[0].planned_bytes + plan.host.planned_bytes
    assert plan.cache_tokens == 16384
    assert "of host memory" in Toy(20)(node("GB10", host_bytes=16 * GIB)).reason


def test_hybrid_stays_on_the_gpu_when_it_can():
    assert Toy(30)(node(24, 2), placement="hybrid").gpu_layers == 33


def test_hybrid_moves_experts_before_layers_and_no_more_than_it_must():
    model = Toy(40, expert_share=0.8)
    some, every = (model(node(size), placement="hybrid") for size in (24, 8))
    assert 0 < some.cpu_expert_layers < 32 and some.gpu_layers == 33
    assert every.cpu_expert_layers == 32 and 0 < every.gpu_layers < 33
    assert some.gpus[0].usable_bytes - some.gpus[0].planned_bytes < GIB


def test_hybrid_prefers_the_offer_that_leaves_least_on_the_cpu():
    assert Toy(60)(node(16), node(24, 2), placement="hybrid").offers == ("2x24",)


def test_on_the_cpu_the_cache_is_twice_the_context_if_the_node_has_room():
    roomy = Toy(2).plain(node(host_bytes=64 * GIB), placement="cpu")
    tight = Toy(2)(node(host_bytes=needed(roomy) - MIB), placement="cpu")
    assert (roomy.cache_tokens, tight.cache_tokens, roomy.gpus) == (16384, 8192, ())
    assert Toy(2)(node(), placement="cpu", concurrency=1).cache_tokens == 8192


@pytest.mark.parametrize(
    ("gib", "cores", "expected"),
    [(0.2, 2, (1, 250)), (5, 2, (1, 1000)), (2, 64, (4, 4000)), (40, 64, (8, 8000))],
)
def test_cores_left_out_follow_the_weights_and_take_at_most_half_a_node(gib, cores, expected):
    plan = Toy(gib)(node(cores=cores), placement="cpu")
    assert (plan.cpu, plan.milli_cpu) == expected


def test_a_gpu_pod_requests_a_core_where_the_node_can_spare_it():
    assert [Toy(5)(node(24, cores=n)).milli_cpu for n in (1, 4, 96)] == [250, 500, 1000]


@pytest.mark.parametrize(
    ("model", "fields", "expected"),
    [
        (Toy(1), {}, ("generate", None, 48, 512)),
        (Toy(1), {"concurrency": 200}, ("generate", None, 256, 512)),
        (Toy(1, state_bytes=MIB), {}, ("generate", None, 8, 512)),
        (Toy(1), {"task": "embed"}, ("embed", "last", 32, 512)),
        (Toy(1, pooling=1), {}, ("embed", "mean", 32, 8192)),
        (Toy(1, pooling=3, state_bytes=MIB), {}, ("embed", "last", 8, 512)),
        (Toy(1, causal=False), {}, ("embed", "mean", 32, 8192)),
        (Toy(1, causal=False, pooling=2, trained=256), {}, ("embed", "cls", 32, 512)),
    ],
)
def test_the_layout_suits_the_task(model, fields, expected):
    plan = model.plain(node(80), **fields)
    assert (plan.task, plan.pooling, plan.sequences, plan.micro_batch) == expected
    assert plan.task == "generate" or plan.context == min(8192, model.trained)
