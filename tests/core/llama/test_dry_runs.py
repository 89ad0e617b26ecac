import pytest

from dev import tiny
from kubefit_core.llama.stand_in import StandIn
from kubefit_core.memory.dry_run import AMPERE, Kernels, UnsupportedError
from kubefit_core.planner.layouts import Layouts
from kubefit_core.spec import Sizing


def test_a_graph_that_cannot_be_reserved_is_not_measured_as_empty(planning, tmp_path, monkeypatch):
    dense = planning(tiny.make("dense", tmp_path))
    layout = Layouts(dense.traits, Sizing()).smallest().changed(layer_split=(2, 1))
    # Unless it is noting allocations, a stand-in refuses them.
    monkeypatch.setattr(StandIn, "note_allocations", lambda self: None)
    with pytest.raises(UnsupportedError, match="failed to allocate"):
        dense.measure(layout, (Kernels(AMPERE),) * 2)
