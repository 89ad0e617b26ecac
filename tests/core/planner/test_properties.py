from itertools import accumulate, combinations_with_replacement, pairwise

from hypothesis import given, settings
from hypothesis import strategies as st

from kubefit_core.memory import gpu_budget
from kubefit_core.memory.gpu_budget import needs
from kubefit_core.offer import Offer
from kubefit_core.plan import Layout
from kubefit_core.planner.search import divide
from kubefit_core.units import GIB, MIB
from tests.core.builders import Toy, card, following, without_upgrades


def maybe(*values):
    return st.sampled_from([None, *values])


models = st.builds(
    Toy,
    gib=st.floats(0.1, 90),
    blocks=st.integers(2, 24),
    expert_share=st.sampled_from([0, 0.9]),
    trained=st.sampled_from([2048, 32768, 131072]),
    token_bytes=st.sampled_from([1024, 16384]),
    state_bytes=st.sampled_from([0, 8 * MIB]),
    rolls_back=st.booleans(),
    draft_kind=maybe("mtp"),
)


@st.composite
def machines(draw):
    sharing = draw(st.sampled_from(["whole", "whole", "timeSlicing", "mps"]))
    slices = 1 if sharing == "whole" else draw(st.integers(2, 8))
    return Offer(
        id=str(draw(st.uuids())),
        gpus=tuple(map(card, draw(st.lists(st.integers(1, 80), max_size=4)))),
        sharing=sharing,
        slices=slices,
        max_slices=draw(st.sampled_from([1, slices])),
        host_bytes=draw(maybe(2 * GIB, 16 * GIB, 128 * GIB)),
        disk_bytes=draw(maybe(50 * GIB)),
        cores=draw(maybe(1.5, 16)),
    )


@st.composite
def specs(draw):
    context = draw(maybe(100, 2048, 30000))
    placement = draw(maybe("gpu", "hybrid", "cpu"))
    gpu = {"max_count": draw(maybe(1, 2)), "headroom": draw(maybe("1Gi"))}
    return {
        "context": context,
        "concurrency": draw(maybe(1, 40)),
        "cache_tokens": draw(maybe((context or 500) * 3)),
        "cache_type": draw(maybe("q8_0")),
        "placement": placement,
        "gpu": None if placement == "cpu" else gpu,
        "cpu": draw(maybe(2)),
    }


fleets = st.lists(machines(), min_size=1, max_size=3)


def assert_holds(model, plan, offer, headroom):
    """By measuring again, on the offer's largest cards."""
    gpus = sorted(offer.gpus, key=lambda gpu: -gpu.total_bytes)[: len(plan.gpus)]
    usage = model.measure(Layout(**{f: getattr(plan, f) for f in Layout.model_fields}), ())
    share = 1 if offer.sharing == "whole" else plan.units / offer.slices
    for gpu, need in zip(gpus, needs(usage, gpus), strict=True):
        assert need <= (gpu_budget.usable(gpu) - headroom) * share
    assert plan.units == len(gpus) if offer.sharing == "whole" else plan.units <= offer.max_slices
    assert sum(usage.host) < plan.host_bytes <= (offer.host_bytes or plan.host_bytes)
    assert plan.disk_bytes <= (offer.disk_bytes or plan.disk_bytes)
    assert plan.milli_cpu <= 1000 * (offer.cores or plan.cpu)


@settings(max_examples=150)
@given(models, fleets, specs())
def test_a_plan_exceeds_no_device_and_breaks_no_stated_field(model, offers, fields):
    outcome = model.plans(*offers, **fields)
    if not isinstance(outcome, list):
        for suggestion in outcome.suggestions:
            changed, spec = following(suggestion, offers, fields)
            assert model(*changed, **spec).fits
        return
    limits = fields["gpu"] or {}
    for plan in outcome:
        for name in fields.keys() - {"gpu"}:
            assert fields[name] in (None, getattr(plan, name))
        assert plan.context <= min(plan.cache_tokens, model.trained)
        assert len(plan.gpus) <= (limits.get("max_count") or 4)
        assert all(gpu.planned_bytes <= gpu.usable_bytes < gpu.total_bytes for gpu in plan.gpus)
        if plan.placement != "hybrid":
            on_gpu = plan.layers * (plan.placement == "gpu")
            assert (plan.gpu_layers, plan.cpu_expert_layers) == (on_gpu, 0)
        for offer in offers:
            if offer.id in plan.offers:
                assert_holds(model, plan, offer, GIB if limits.get("headroom") else 0)


@settings(max_examples=100)
@given(models, fleets, specs())
def test_upgrades_cost_no_offer_card_or_context_and_little_cache_or_host(model, offers, fields):
    with without_upgrades():
        before = model.plans(*offers, **fields)
    after = model.plans(*offers, **fields)
    if not isinstance(before, list):
        assert after == before
        return
    for plain, plan in zip(before, after, strict=True):
        for name in ("offers", "units", "cache_type", "gpu_layers", "cpu_expert_layers"):
            assert getattr(plan, name) == getattr(plain, name)
        assert [gpu.total_bytes for gpu in plan.gpus] == [gpu.total_bytes for gpu in plain.gpus]
        assert plan.context >= plain.context
        assert plan.cache_tokens >= min(0.75 * plain.cache_tokens, 1 << 20)
        assert plan.full_load <= plan.concurrency <= plan.sequences <= plan.micro_batch
        assert plan.full_load <= max(plain.concurrency, plan.cache_tokens // plan.context)
        on_cards = sum(gpu.planned_bytes for gpu in plain.gpus)
        assert plan.host_bytes <= plain.host_bytes + max(plain.host_bytes / 4, on_cards / 16)


def enlarged(offer, extra):
    gpus = [
        g.model_copy(update={"total_bytes": g.total_bytes + e})
        for g, e in zip(offer.gpus, extra, strict=False)
    ]
    host = offer.host_bytes and offer.host_bytes + extra[-1]
    return offer.model_copy(update={"gpus": tuple(gpus), "host_bytes": host})


@settings(max_examples=100)
@given(models, machines(), specs(), st.lists(st.integers(0, 2 * GIB), min_size=5, max_size=5))
def test_more_memory_never_turns_a_fit_into_a_refusal(model, offer, fields, extra):
    ladder = [enlarged(offer, [each * step for each in extra]) for step in (0, 1, 2, 8, 32)]
    fits = [model(each, **fields).fits for each in ladder]
    assert fits == sorted(fits)


@given(
    st.lists(st.integers(1, 9), min_size=1, max_size=7),
    st.lists(st.integers(0, 25), min_size=1, max_size=3),
)
def test_layers_are_divided_whenever_any_division_fits_and_as_evenly_as_any(layers, rooms):
    def least_spare(ends):
        return min(r - sum(layers[a:b]) for r, (a, b) in zip(rooms, pairwise(ends), strict=True))

    cuts = combinations_with_replacement(range(len(layers) + 1), len(rooms) - 1)
    best = max(least_spare([0, *inner, len(layers)]) for inner in cuts)
    split = divide([size * MIB for size in layers], [room * MIB for room in rooms])
    assert (split is None) == (best < 0)
    if split:
        assert sum(split) == len(layers)
        assert least_spare(accumulate(split, initial=0)) == best
