"""The host memory that a plan sets aside for checkpoints."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefit_core.units import GIB, MIB
from tests.core.builders import Toy, needed, node

STATEFUL = Toy(1, state_bytes=MIB, token_bytes=256)


def test_a_stateful_model_that_generates_has_twice_its_cache_within_limits():
    assert not STATEFUL(node(24), task="embed").checkpoint_bytes
    plan = STATEFUL(node(24), context=8192, cache_tokens=8192)
    assert plan.checkpoint_bytes == 2 * plan.gpus[0].cache_bytes
    assert Toy(1, state_bytes=1, token_bytes=1)(node(24)).checkpoint_bytes == 256 * MIB
    assert Toy(1, state_bytes=20 * MIB)(node(24)).checkpoint_bytes == 2 * GIB


def test_an_ordinary_model_has_a_modest_amount_where_that_adds_much_to_its_cache():
    def plan(gib, tokens, **fields):  # the cache takes 1 GiB for 8,192 tokens
        return Toy(gib)(node(48), context=1024, cache_tokens=tokens, **fields)

    assert plan(8, 1024).checkpoint_bytes == 3 * 128 * MIB
    assert plan(8, 32768).checkpoint_bytes == 2 * GIB
    small = plan(1, 8192)
    others = needed(small) + small.gpus[0].planned_bytes
    assert others / 5 < small.checkpoint_bytes <= others / 4
    assert not plan(8, 131072).checkpoint_bytes
    assert not plan(8, 1024, task="embed").checkpoint_bytes


@given(st.integers(0, 2000), st.sampled_from([STATEFUL, Toy(1, token_bytes=256)]))
def test_it_is_counted_and_never_keeps_a_model_off_a_node(spare, model):
    fields = {"placement": "cpu", "context": 8192, "cache_tokens": 8192, "concurrency": 8}
    roomy = model(node(), **fields)
    least = needed(roomy)
    plan = model(node(host_bytes=least + spare * MIB), **fields)
    if spare >= 32:  # else too little to be of use to an ordinary model
        assert plan.checkpoint_bytes == min(roomy.checkpoint_bytes, spare // 2 * MIB)
    assert plan.host_bytes == least + plan.checkpoint_bytes >= plan.host.planned_bytes


def test_one_plan_still_spans_a_large_node_and_a_small_one():
    """Else replicas could use only one of them."""
    least = needed(STATEFUL.plain(node("L4")))
    offers = node("L4", id="large"), node("L4", id="small", host_bytes=least + 200 * MIB)
    plan = STATEFUL(*offers)
    assert (plan.offers, plan.checkpoint_bytes) == (("large", "small"), 100 * MIB)


@pytest.mark.parametrize(
    "cards", [{"count": 4}, {"sharing": "timeSlicing", "slices": 4, "max_slices": 4}]
)
def test_it_leaves_host_memory_for_the_pods_on_the_nodes_other_cards_or_slices(cards):
    least = needed(STATEFUL.plain(node("L4", **cards)))
    plan = STATEFUL(node("L4", **cards, host_bytes=4 * (least + 200 * MIB)))
    assert (plan.units, plan.checkpoint_bytes) == (1, 100 * MIB)
