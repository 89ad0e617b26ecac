"""A draft's context is laid out alike in a dry run and a real load, or is refused with a reason."""

import pytest

from dev import tiny
from kubefit_core.llama.draft import load_draft
from kubefit_core.llama.load import load
from kubefit_core.llama.memory import KvMemory
from kubefit_core.memory.dry_run import UnsupportedError
from kubefit_core.plan import Layout

LAYOUT = Layout(
    task="generate",
    context=512,
    concurrency=4,
    cache_tokens=1024,
    cache_type="f16",
    sequences=8,
    micro_batch=128,
)


@pytest.mark.parametrize(
    ("family", "kind", "file"),
    [
        ("moe-mtp", "mtp", None),
        ("hybrid-mtp", "mtp", None),
        ("hybrid", "eagle3", "eagle3"),
        ("dense", "model", "sliding-window"),
    ],
)
def test_a_dry_run_counts_what_a_load_takes(tmp_path, family, kind, file):
    path, paths = tiny.make(family, tmp_path), [tiny.make(file, tmp_path)] if file else []
    layout, taken = LAYOUT.changed(draft_kind=kind, rollback_tokens=3), []
    for dry in (True, False):
        with (
            load(path, layout, dry=dry) as target,
            load_draft(target, paths, layout, dry=dry) as both,
        ):
            taken.append(both.breakdown().host)
            assert KvMemory(target).rollback_tokens == (3 if "hybrid" in family else 0)
    with load(path, LAYOUT, dry=True) as alone:
        assert all(a > b for a, b in zip(taken[0], alone.breakdown().host, strict=True))
    assert taken[0] == taken[1]
    assert taken[0].weights < sum(each.stat().st_size for each in (path, *paths))


@pytest.mark.parametrize(
    ("kind", "file", "reason"),
    [
        ("model", "hybrid", "recurrent state"),
        ("model", "encoder", "an encoder"),
        ("eagle3", "eagle3", "reads layer 3 .* has 2 layers"),
    ],
)
def test_a_draft_that_cannot_serve_is_refused(tmp_path, kind, file, reason):
    layout = LAYOUT.changed(draft_kind=kind)
    with (
        load(tiny.make("dense", tmp_path), layout, dry=True) as target,
        pytest.raises(UnsupportedError, match=reason),
    ):
        load_draft(target, [tiny.make(file, tmp_path)], layout, dry=True)


def test_a_layout_without_drafts_is_stored_as_before():
    assert not {"draft_kind", "rollback_tokens"} & LAYOUT.model_dump().keys()
