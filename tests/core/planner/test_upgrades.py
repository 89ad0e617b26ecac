"""Concurrency, micro-batch and drafts, where the user leaves them out."""

from dataclasses import replace

import pytest

from kubefit_core.memory.dry_run import UnsupportedError
from kubefit_core.units import GIB, KIB, MIB
from tests.core.builders import Toy, needed, node

HYBRID = Toy(9, state_bytes=2 * MIB, token_bytes=KIB, rolls_back=True, draft_kind="mtp")


def test_an_8b_model_serves_more_at_once_on_a_larger_card_and_keeps_its_context(model):
    large, small = (model("llama-8b")(node(card)) for card in ("H100", "T4"))
    assert (large.concurrency, large.context) == (256, 131072)
    assert large.micro_batch > 512
    assert (small.concurrency, small.micro_batch) == (64, 512)
    assert small.context == small.cache_tokens > 70_000


@pytest.mark.parametrize(
    ("tokens", "concurrency"), [(4096, 8), (8192, 16), (16384, 32), (262144, 32)]
)
def test_on_the_cpu_it_serves_as_many_short_chats_as_the_cache_holds(tokens, concurrency):
    plan = Toy(0.2, token_bytes=700)(node(), placement="cpu", context=2048, cache_tokens=tokens)
    assert (plan.concurrency, plan.micro_batch, plan.full_load) == (concurrency, 512, 8)


def test_a_short_context_has_the_cache_grow_with_the_concurrency():
    plan = Toy(40, token_bytes=KIB)(node(80), context=2048)
    assert plan.concurrency == 256 and plan.cache_tokens >= 256 * KIB
    assert plan.full_load == 64


def test_a_stated_concurrency_is_kept_and_is_the_full_load():
    plan = Toy(5)(node(80), concurrency=12)
    assert (plan.concurrency, plan.full_load, plan.micro_batch) == (12, 12, 2048)
    assert "targetLoad" not in plan.to_dict()


def test_a_stateful_model_has_as_many_states_as_there_is_memory_to_spare_for():
    model = Toy(9, state_bytes=8 * MIB, token_bytes=KIB)
    assert [model(node(size)).concurrency for size in (13, 24, 80)] == [8, 16, 128]


def test_sliding_windows_stay_few_enough_for_requests_to_share_cells(model):
    gemma = model("gemma-12b", kv_heads=1)  # its window is 1,024 tokens
    assert gemma(node(), placement="cpu", cache_tokens=16 * KIB).concurrency == 8
    assert gemma(node(), placement="cpu", cache_tokens=18 * KIB).concurrency == 16


def test_a_node_with_no_memory_to_spare_gives_no_upgrade():
    def concurrency(cards, host_bytes):
        return Toy(5)(node(80, cards, host_bytes=host_bytes), cache_tokens=256 * KIB).concurrency

    least = needed(Toy(5).plain(node(80), cache_tokens=256 * KIB))
    assert concurrency(1, least) == concurrency(8, 8 * least) == 8
    assert concurrency(1, 8 * least) == concurrency(8, 64 * GIB) > 32


@pytest.mark.parametrize(
    ("offer", "fields", "expected"),
    [
        (node("L4"), {}, (2048, 128, 2048)),
        (node("L4"), {"cache_tokens": 1024}, (1024, 64, 1024)),
        (node(), {"placement": "cpu"}, (512, 32, 512)),
    ],
)
def test_an_encoder_packs_thousands_of_tokens_on_a_gpu(model, offer, fields, expected):
    plan = model("embedder")(offer, **fields)
    assert (plan.micro_batch, plan.sequences, plan.cache_tokens) == expected
    assert plan.context == 512


def test_a_models_own_head_is_used_only_where_it_costs_no_context():
    roomy, tight = HYBRID(node(24)), HYBRID(node(11.5))
    assert (roomy.draft_kind, roomy.rollback_tokens) == ("mtp", 3)
    assert not tight.drafts and tight.draft is None
    assert tight.context == HYBRID.plain(node(11.5)).context < roomy.context
    assert not HYBRID(node(24), draft="none").drafts
    assert not HYBRID(node(24), task="embed").drafts


def test_a_lone_stateful_request_has_rows_of_logits_for_its_drafts():
    plan = replace(HYBRID, draft_kind=None)(node(24), concurrency=1)
    assert (plan.draft_kind, plan.rollback_tokens, plan.sequences) == (None, 3, 1)
    assert plan.logit_rows == 8


def test_a_head_that_llama_cpp_cannot_run_is_left_out():
    class Faulty(Toy):
        def measure(self, layout, kernels):
            if layout.draft_kind:
                raise UnsupportedError("it crashed")
            return super().measure(layout, kernels)

    assert Faulty(5, draft_kind="mtp")(node(24)) == Toy(5)(node(24))


def test_a_stated_draft_takes_a_larger_card_or_is_refused():
    model, cards = Toy(13, blocks=4, draft_kind="model"), (node(16), node(24))
    assert model(*cards, draft="none").offers[0] == "1x16"
    assert model(*cards, draft="small.gguf").offers == ("1x24",)
    refusal = model(cards[0], draft="small.gguf")
    assert "with its draft" in refusal.reason and "draft: none" in refusal.suggestions
