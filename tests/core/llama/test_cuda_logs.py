"""Stand-in devices against public logs of real CUDA loads. docs/accuracy.md has the table."""

import pytest

from dev import replay

# Further off than 1% because the engine has changed since the log.
WITHOUT_A_CACHE_NOW = {"bert-dmeta-3090ti", "bert-e5-large-a6000", "bert-sbert-a6000"}
LOGITS_BESIDE_THE_MASK_NOW = {"gpt-oss-20b-t4-ub2048"}


@pytest.mark.parametrize("case", replay.LOADS, ids=lambda case: case["id"])
def test_a_logged_load_is_reproduced(case, tmp_path, monkeypatch):
    cards = replay.replayed(case, tmp_path)
    monkeypatch.setenv("LLAMA_ATTN_ROT_DISABLE", "1")  # the logs predate rotation matrices
    unrotated = cards if case["cache_type"] == "f16" else replay.replayed(case, tmp_path)
    for ours, plain, logged in zip(cards, unrotated, replay.logged(case), strict=True):
        assert ours.weights == pytest.approx(logged.weights, abs=0.02)
        if case["id"] in WITHOUT_A_CACHE_NOW:
            logged = logged._replace(cache=0)
        assert plain.cache == pytest.approx(logged.cache, abs=0.005)
        tolerance = 0.02 if case["id"] in WITHOUT_A_CACHE_NOW | LOGITS_BESIDE_THE_MASK_NOW else 0.01
        assert sum(ours) == pytest.approx(sum(logged), rel=tolerance)
