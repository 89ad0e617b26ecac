"""Plans that draft, made from headers, against real loads; and drafts that do not suit a model."""

from dataclasses import replace

import pytest

from dev import tiny, weightless
from kubefit_core import draft_headers, gguf_header
from kubefit_core.errors import KubefitError
from kubefit_core.llama.draft import load_draft
from kubefit_core.llama.load import load
from kubefit_core.memory.dry_run import UnsupportedError
from kubefit_core.planner import plan_on, verify
from kubefit_core.spec import ModelSpec
from kubefit_core.units import MIB
from tests.core.builders import needed, node


@pytest.mark.parametrize(
    ("family", "file", "kind", "rollback"),
    [
        ("moe-mtp", None, "mtp", 0),
        ("hybrid-mtp", None, "mtp", 3),
        ("hybrid", "eagle3", "eagle3", 3),
        ("dense", "sliding-window", "model", 0),
    ],
)
def test_planned_buffers_equal_a_real_load(planning, tmp_path, family, file, kind, rollback):
    path, draft = tiny.make(family, tmp_path), file and tiny.make(file, tmp_path)
    planner, fields = planning(path, draft), {"placement": "cpu", "concurrency": 2}
    plan = planner(node(), draft=draft and str(draft), **fields)
    assert (plan.draft_kind, plan.rollback_tokens) == (kind, rollback)
    paths = [draft] if draft else []
    with load(path, plan) as target, load_draft(target, paths, plan) as both:
        host = both.breakdown().host
    assert host == (plan.host.weights_bytes, plan.host.cache_bytes, plan.host.compute_bytes)

    without = planner(node(), draft="none", **fields)
    assert needed(plan) - needed(without) == pytest.approx(plan.draft.planned_bytes, abs=MIB)
    assert min(plan.draft.weights_bytes, plan.draft.cache_bytes, plan.draft.reserve_bytes) > 0

    assert verify.check(path, plan, paths) == []
    too_small = plan.changed(host=plan.host.changed(cache_bytes=without.host.cache_bytes))
    with pytest.raises(KubefitError, match="more than the plan allows"):
        verify.check(path, too_small, paths)


def test_a_draft_goes_to_the_last_card_and_the_layers_make_way(planning, tmp_path):
    draft = weightless.make("llama-1b", tmp_path)
    planner = planning(weightless.make("llama-8b", tmp_path, layers=16), draft)
    plan = planner(node(3.8, 2), draft=str(draft), concurrency=4, cache_tokens=8192)
    assert plan.layer_split[0] > plan.layer_split[1] + 4
    assert all(gpu.planned_bytes <= gpu.usable_bytes for gpu in plan.gpus)
    assert plan.draft.weights_bytes >= draft.stat().st_size * 0.99


def test_a_head_counts_only_if_its_tensors_are_there_and_llama_cpp_can_run_it(tmp_path):
    def has_head(family, **changes):
        return draft_headers.has_mtp_head(
            [gguf_header.read(tiny.make(family, tmp_path, **changes))]
        )

    assert has_head("moe-mtp")
    assert not has_head("moe-mtp", mtp=False, keys={"nextn_predict_layers": 1})
    assert not has_head("moe-mtp", architecture="qwen3moe")


def test_a_draft_of_another_vocabulary_or_an_unknown_kind_is_refused_by_its_header(tmp_path):
    model = gguf_header.read(tiny.make("dense", tmp_path))
    span = model.spans["tokenizer.ggml.tokens"]
    unpadded = replace(model, spans={"tokenizer.ggml.tokens": slice(span.start, span.stop - 40)})
    assert draft_headers.kind_of([unpadded], model) == "model"
    other = model.raw[: span.stop - 1] + b"?" + model.raw[span.stop :]
    head_only = model.metadata | {"llama.nextn_predict_layers": 1}
    for draft, reason in (
        (replace(model, raw=other), "another vocabulary"),
        (replace(model, metadata={"general.architecture": "dflash"}), "a dflash head"),
        (replace(model, metadata=head_only, table_start=len(model.raw)), "a file of its own"),
    ):
        with pytest.raises(UnsupportedError, match=reason):
            draft_headers.kind_of([draft], model)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "file", "fields", "reason"),
    [
        ("dense", "dense", {"task": "embed"}, "only embeds text, so a draft is of no use"),
        ("dense", "encoder", {}, "it is an encoder"),
        ("dense", "hybrid", {}, "it has a recurrent state"),
        ("sliding-window", "eagle3", {}, "cannot give an EAGLE-3 head the hidden states"),
    ],
)
def test_a_draft_that_does_not_suit_is_refused(tmp_path, family, file, fields, reason):
    (folder := tmp_path / "draft").mkdir()
    paths = {"model": tiny.make(family, tmp_path), "draft": tiny.make(file, folder)}
    spec = ModelSpec(**{role: str(path) for role, path in paths.items()}, placement="cpu", **fields)
    assert reason in plan_on(spec, [node()]).reason
