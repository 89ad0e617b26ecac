"""The planner through its front door, with real dry runs of a tiny model."""

import pytest

from dev import tiny
from kubefit_core.planner import plan_here
from kubefit_core.planner.child import DryRunner
from kubefit_core.spec import ModelSpec


@pytest.mark.slow
def test_limits_on_gpus_are_refused_on_a_machine_with_none(tmp_path, monkeypatch):
    monkeypatch.setattr(DryRunner, "gpus", lambda self: [])
    model = str(tiny.make("dense", tmp_path))
    assert plan_here(ModelSpec(model=model)).placement == "cpu"
    refusal = plan_here(ModelSpec(model=model, gpu={"headroom": "1Gi"}))
    assert refusal.reason == "there is no GPU to run on"
    assert "placement: cpu, with gpu left out" in refusal.suggestions
