"""Planning again after a shortage."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kubefit_core.correction import Correction
from kubefit_core.plan import Plan
from kubefit_core.shortage import Shortage
from kubefit_core.units import GIB, MIB
from tests.core.builders import Toy, following, needed, node
from tests.core.planner.test_properties import assert_holds, fleets, models, specs

HOST, GPU = Shortage(memory="host"), Shortage(memory="gpu")
TRIES = 4


def short(gib):
    return Shortage(memory="gpu", short_bytes=int(gib * GIB))


def after(shortage, plan, product=None):
    return Correction().after(shortage, plan, product)


def test_more_host_memory_changes_nothing_else():
    model, offer = Toy(5), node("L4", host_bytes=32 * GIB)
    first = model(offer)
    second = model(offer, correction=after(HOST, first))
    assert second.host_bytes - first.host_bytes == second.extra_host_bytes >= 256 * MIB
    same = {"host": first.host, "host_bytes": first.host_bytes, "extra_host_bytes": None}
    assert second.model_copy(update=same) == first


def test_a_full_node_gives_what_it_has_then_cache_then_context():
    model = Toy(5)
    first = model(node(host_bytes=needed(model(node(), placement="cpu"))), placement="cpu")

    def on_node(spare):
        offer = node(host_bytes=first.host_bytes + spare * MIB)
        return model(offer, placement="cpu", correction=after(HOST, first))

    assert on_node(200).host_bytes == first.host_bytes + 200 * MIB
    assert (on_node(200).context, on_node(200).cache_tokens) == (8192, 16384)
    assert (on_node(0).context, on_node(0).cache_tokens) == (8192, 8192)
    assert on_node(-1300).context < 8192
    assert "more host memory; so on the CPU at context 2,048" in on_node(-2000).reason


def test_a_smaller_cache_then_a_larger_card_then_a_shorter_context():
    model, small, large = Toy(12), node("L4"), node("L40S")
    first = model(small, large)
    assert (first.gpus[0].product, first.context) == ("L4", 32768)

    plan = model(small, large, correction=after(short(2), first))
    assert (plan.gpus[0].product, plan.context) == ("L4", 32768)
    assert plan.cache_tokens < first.cache_tokens

    plan, fallback = model.plans(small, large, correction=after(short(6), first))
    assert (plan.gpus[0].product, plan.context) == ("L40S", 32768)
    assert plan.cache_tokens == model(large).cache_tokens
    assert fallback == model(small, correction=after(short(6), first))
    assert 8192 < fallback.context < 32768

    assert 2048 <= model(small, correction=after(short(8), first)).context < 8192


def test_a_context_that_was_only_grown_gives_way_before_layers_move_to_the_cpu():
    model, offer = Toy(18), node("L4")
    first = model(offer, placement="hybrid")

    def short_by(gib, **fields):
        return model(offer, placement="hybrid", correction=after(short(gib), first), **fields)

    assert short_by(0.1).gpu_layers == first.layers
    assert 8192 < short_by(0.1).context < first.context
    assert short_by(4).gpu_layers < first.layers
    assert short_by(4).context == 8192
    # With the cache stated, a shorter context would free nothing.
    assert short_by(0.1, cache_tokens=first.cache_tokens).context == first.context


def test_a_card_that_was_too_small_at_first_is_no_fallback():
    model, offers = Toy(13), (node("T4"), node("L4"))
    assert model(offers[0], context=2048).fits
    plans = model.plans(*offers, correction=after(GPU, model(*offers)))
    assert [plan.gpus[0].product for plan in plans] == ["L4"]


def test_the_lesson_is_of_the_card_that_the_pod_was_on():
    model, offers = Toy(2), (node("L4"), node("L40S"))
    fields = {"context": 4096, "concurrency": 8}
    first = model(*offers, **fields)
    assert len(first.offers) == 2
    plans = model.plans(*offers, **fields, correction=after(short(1), first, "L40S"))
    assert plans[0] == first.model_copy(update={"offers": (offers[0].id,)})
    assert plans[1].gpus[0].own_bytes < first.gpus[0].own_bytes - GIB


def test_a_shared_card_gives_up_cache_and_then_takes_more_slices():
    model, offer = Toy(2), node("L4", sharing="timeSlicing", slices=4, max_slices=4)
    first = model(offer)
    plan = model(offer, correction=after(GPU, first))
    assert (plan.units, plan.cache_tokens, first.cache_tokens) == (first.units, 8192, 16384)
    plan = model(offer, correction=after(short(2), first))
    assert (plan.context, plan.units) == (8192, first.units + 1)
    whole = model(node("L4"), correction=after(short(2), first))
    assert whole == model(node("L4"), context=8192)


def test_unified_memory_has_its_gpu_bytes_and_the_extra_in_the_limit():
    model, offer = Toy(40), node("GB10", host_bytes=110 * GIB)
    first = model(offer)
    assert model(offer, correction=after(HOST, first)).host_bytes > first.host_bytes + 2 * GIB
    plan = model(offer, correction=after(short(0.1), first))
    assert plan.gpus[0].planned_bytes < plan.host_bytes < first.host_bytes
    assert plan.context == first.context


def test_a_refusal_says_what_was_learnt():
    model, offer = Toy(12), node("L4")
    refusal = model(offer, context=32768, correction=after(short(6), model(offer)))
    assert "showed that each L4 has room for 14." in refusal.reason
    assert refusal.suggestions[0].startswith("context: ")


def test_an_edit_keeps_what_was_learnt_of_the_card_and_frees_the_context():
    model, offer = Toy(12), node("L4")
    correction = after(short(7), model(offer))
    shortened = model(offer, correction=correction)
    correction = correction.after(HOST, shortened, "L4").for_new_sizing()
    plan = model(offer, cache_type="q4_0", correction=correction)
    assert plan.context > shortened.context
    assert plan.gpus[0].usable_bytes == shortened.gpus[0].usable_bytes
    assert plan.extra_host_bytes


@pytest.mark.parametrize("gib", [0.1, 5, 400])
def test_a_few_tries_cover_a_pod_that_needs_three_times_its_limit(gib):
    model, correction = Toy(gib), Correction()
    plan = first = model(node(), placement="cpu")
    for _ in range(TRIES):
        correction = correction.after(HOST, plan, None)
        plan = model(node(), placement="cpu", correction=correction)
    assert plan.host_bytes >= 3 * first.host_bytes


@pytest.mark.parametrize("product", ["T4", "H100"])
def test_a_few_tries_cover_a_card_with_a_third_of_the_room(product):
    model, correction = Toy(1), Correction()
    plan = first = model(node(product))
    for _ in range(TRIES):
        correction = correction.after(GPU, plan, product)
        plan = model(node(product), correction=correction)
    assert plan.gpus[0].own_bytes <= first.gpus[0].own_bytes / 3


def test_a_plan_with_no_correction_is_written_as_before():
    written = Toy(5)(node("L4")).to_dict()
    assert not written.keys() & {"extraHostBytes", "checkpointBytes", "slices"}
    assert Plan.model_validate(written).to_dict() == written


shortages = st.builds(
    Shortage, memory=st.sampled_from(["host", "gpu"]), short_bytes=st.none() | st.integers(0, GIB)
)


def assert_differs(plan, failed, shortage):
    lacking = shortage.short_bytes or 0
    if shortage.memory == "host" or not failed.gpus:
        assert plan.extra_host_bytes >= (failed.extra_host_bytes or 0) + lacking + 64 * MIB
        assert plan.host_bytes >= plan.host.planned_bytes
        return
    worst = max(failed.gpus, key=lambda gpu: gpu.own_bytes)
    for gpu in plan.gpus:
        if (gpu.product, plan.slices) == (worst.product, failed.slices):
            more = plan.units / failed.units if plan.slices else 1
            assert gpu.own_bytes <= max(worst.own_bytes - lacking - 64 * MIB, 0) * more


@settings(max_examples=120)
@given(models, fleets, specs(), st.lists(shortages, min_size=1, max_size=TRIES))
def test_each_new_plan_differs_enough_and_keeps_every_promise(model, offers, fields, failures):
    failed, correction = model(*offers, **fields), Correction()
    headroom = GIB if (fields["gpu"] or {}).get("headroom") else 0
    for shortage in failures if failed.fits else ():
        correction = correction.after(shortage, failed, None)
        outcome = model.plans(*offers, correction=correction, **fields)
        kept = model(*offers, correction=correction, **fields | {"context": failed.context})
        if not isinstance(outcome, list):
            assert not kept.fits
            assert correction.learnt in outcome.reason
            for suggestion in outcome.suggestions:
                changed, spec = following(suggestion, offers, fields)
                assert model(*changed, correction=correction.for_new_sizing(), **spec).fits
            return
        if kept.fits and outcome[0].context != failed.context:  # only to spare it the CPU
            assert kept.cpu_expert_layers or kept.gpu_layers < kept.layers
            assert outcome[0].context >= 8192
        assert kept.fits or outcome[0].context < failed.context
        contexts = [failed.context, *(plan.context for plan in outcome)]
        assert contexts == sorted(contexts, reverse=True)
        assert contexts[-1] >= min(2048, failed.context)
        for plan in outcome:
            assert_differs(plan, failed, shortage)
            for name in fields.keys() - {"gpu"}:
                assert fields[name] in (None, getattr(plan, name))
            assert len(plan.gpus) <= ((fields["gpu"] or {}).get("max_count") or 4)
            for offer in offers:
                if offer.id in plan.offers:
                    assert_holds(model, plan, offer, headroom)
        failed = outcome[0]
