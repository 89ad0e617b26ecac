import pytest

from dev import tiny
from kubefit_core import gguf_header
from kubefit_core.memory.dry_run import UnsupportedError
from kubefit_core.planner.child import DryRunner
from kubefit_core.planner.layouts import Layouts
from kubefit_core.spec import Sizing


@pytest.mark.slow
def test_settings_that_abort_llama_cpp_cost_only_their_own_dry_run(tmp_path):
    with DryRunner() as runner:
        traits = runner.inspect([gguf_header.read(tiny.make("encoder", tmp_path))])
        layout = Layouts(traits, Sizing(context=1000)).smallest()
        with pytest.raises(UnsupportedError, match=r"crashed \(ggml\.c:\d+: GGML_ASSERT"):
            runner.measure(layout.model_copy(update={"micro_batch": 1000}), ())
        assert runner.measure(layout, ()).host.compute > 0
