"""Where ggml's CUDA backend changes memory, the stand-in does too."""

import os
from pathlib import Path

import pytest

from dev.serving import process_memory
from kubefit_core.memory.dry_run import AMPERE, MAXWELL, TURING, VOLTA, Kernels
from kubefit_core.planner.layouts import Layouts
from kubefit_core.spec import Sizing
from kubefit_core.units import MIB
from tests.core.builders import node


def usage(planning, generation=AMPERE, split=None, experts=0, **fields):
    split = split or (planning.traits.layers,)
    layout = Layouts(planning.traits, Sizing(**fields)).smallest()
    layout = layout.model_copy(update={"layer_split": split, "cpu_expert_layers": experts})
    return planning.measure(layout, (Kernels(generation),) * len(split))


def test_a_quantized_cache_adds_one_layers_f16_copies_to_compute(model):
    plain, quantized = (
        usage(model("llama-8b"), context=131072, cache_type=kind) for kind in ("f16", "q8_0")
    )
    copies = plain.gpus[0].cache // 32
    assert quantized.gpus[0].compute >= copies > plain.gpus[0].compute


def test_flash_attention_depends_on_the_heads(model):
    assert usage(model("llama-8b")).flash_attention
    assert not usage(model("deepseek-16b")).flash_attention


def test_a_quantized_cache_is_refused_where_attention_would_fall_to_the_cpu(model):
    refusal = model("deepseek-16b")(node("H100"), cache_type="q8_0")
    assert "needs flash attention" in refusal.reason
    assert "cacheType: f16" in refusal.suggestions


def test_experts_on_the_cpu_are_copied_over_for_a_batch(model):
    whole, spilled = (usage(model("qwen-30b-moe"), experts=count) for count in (0, 10))
    moved = whole.gpus[0].weights - spilled.gpus[0].weights
    assert moved == pytest.approx(sum(whole.experts[:10]), abs=4096)
    assert spilled.gpus[0].compute > whole.gpus[0].compute + 100 * MIB


def test_the_layers_add_up_to_the_buffers_of_each_card(model):
    planning = model("qwen-9b-hybrid")
    layers = usage(planning).layers
    first, second = usage(planning, split=(10, 23)).gpus
    assert first.weights + first.cache == pytest.approx(sum(layers[:10]), abs=4096)
    assert second.weights + second.cache == pytest.approx(sum(layers[10:]), abs=4096)


def test_older_cards_convert_whole_matrices_in_the_scratch_pool(model):
    scratch = {g: usage(model("llama-3b"), g).scratch[0] for g in (MAXWELL, VOLTA, TURING)}
    assert scratch[MAXWELL] >= 128256 * 3072 * 4  # the output matrix, as f32
    assert scratch[MAXWELL] > scratch[VOLTA] >= 8192 * 3072 * 2 > scratch[TURING] > 0


def test_a_32b_model_and_an_embedder_share_one_time_sliced_card(model):
    for product in ("L4", "RTX-4090"):
        card = node(product, sharing="timeSlicing", slices=24, max_slices=24)
        assert model("qwen-32b")(card).units + model("embedder")(card).units <= 24


def test_a_dry_run_takes_no_memory_for_the_rows_of_logits(model):
    """Those of 256 sequences would take 256 MiB here, which is a third of a planning Job's."""
    planning = model("gemma-12b", layers=1)
    Path("/proc/self/clear_refs").write_text("5")  # this resets the process's peak
    before = process_memory(os.getpid())["VmRSS"]
    usage(planning, concurrency=256)
    assert process_memory(os.getpid())["VmHWM"] < before + 64 * MIB
