"""Failures that Ollama's users reported, planned for the same model shape on the same hardware.

The facts are from issues 9685, 7673, 8599 and 6094 of https://github.com/ollama/ollama; their
grouping into classes is model-labelled.
"""

import pytest

from kubefit_core.offer import Gpu, Offer
from kubefit_core.plan import cuda_context
from kubefit_core.units import GIB, MIB
from tests.core.builders import following

pytestmark = pytest.mark.slow


def machine(capability, *free_mib, host_mib=None, unified=False):
    gpus = tuple(
        Gpu(
            product=f"card of {free} MiB",
            total_bytes=free * MIB,
            free_bytes=free * MIB,
            compute_capability=capability,
            unified=unified,
        )
        for free in free_mib
    )
    return Offer(id="reported", gpus=gpus, host_bytes=host_mib and host_mib * MIB)


V100S = machine("7.0", *[32087] * 8, host_mib=633344)
H100S = machine("9.0", *[80816] * 8, host_mib=2027417)
GEFORCE_940M = machine("5.0", 1945, host_mib=10137)


def settled(planning, offer, **fields):
    """A plan within every device, or a refusal all of whose suggestions give one."""
    outcome = planning(offer, **fields)
    if outcome.fits:
        assert outcome.host_bytes <= (offer.host_bytes or outcome.host_bytes)
        for gpu in outcome.gpus:
            free = gpu.total_bytes if gpu.product.startswith("card of") else gpu.usable_bytes
            assert gpu.planned_bytes - cuda_context(gpu.total_bytes) <= free
        return outcome
    assert outcome.suggestions
    for suggestion in outcome.suggestions:
        (changed,), spec = following(suggestion, [offer], fields)
        assert settled(planning, changed, **spec).fits, suggestion
    return outcome


@pytest.mark.parametrize(
    ("quantization", "offer", "parallel"),
    [
        ("Q4_K_M", machine("8.6", 23859, host_mib=14336), 4),
        ("Q4_K_M", machine("8.9", 22510, host_mib=14745), 4),
        ("F16", machine("8.9", 47616, 43724, host_mib=48742), 3),
    ],
)
def test_host_oom_during_load(model, quantization, offer, parallel):
    planning = model("gemma-27b", quantization=quantization)
    plan = settled(planning, offer, context=2048, concurrency=parallel)
    assert sum(gpu.weights_bytes for gpu in plan.gpus) > offer.host_bytes > 2 * plan.host_bytes


@pytest.mark.parametrize(("mib", "fits"), [(15600, False), (62800, True)])
def test_host_oom_during_load_on_unified_memory(model, mib, fits):
    """The report does not say which Jetson Orin it was, so both a small and a large one."""
    outcome = settled(model("gemma-27b"), machine("8.7", mib, host_mib=mib, unified=True))
    assert outcome.fits == fits
    assert not fits or outcome.host_bytes > 16 * GIB


def test_compute_buffer_underestimated(model):
    offer = machine("8.9", 14848, host_mib=56115)
    plan = settled(model("gemma-12b"), offer, context=32000, concurrency=1)
    assert plan.flash_attention and plan.gpu_layers == 49


def test_per_device_split_overflow(model):
    offer = machine("8.9", 15974, 10342, host_mib=41062)
    larger, smaller = settled(model("gemma-27b"), offer, context=512, concurrency=1).gpus
    assert larger.weights_bytes > smaller.weights_bytes > 0


@pytest.mark.parametrize(
    ("offer", "parallel"), [(GEFORCE_940M, 1), (machine("5.2", 3993, host_mib=14540), 4)]
)
@pytest.mark.parametrize("placement", ["gpu", "hybrid"])
def test_cuda_pool_oom_at_inference(model, offer, parallel, placement):
    fields = {"context": 2048, "concurrency": parallel, "placement": placement}
    outcome = settled(model("llama-3b"), offer, **fields)
    if outcome.fits:
        assert outcome.gpus[0].reserve_bytes >= 320 * MIB + 8192 * 3072 * 4  # a matrix, as f32
    assert outcome.fits == (placement == "hybrid" or parallel == 4)


def test_cuda_pool_oom_at_inference_with_many_outputs(model):
    """More than 8 outputs at once make these cards widen the whole output matrix to f32."""
    planning, offer = model("llama-3b"), machine("5.2", 3993)
    assert settled(planning, offer, context=2048).gpus[0].reserve_bytes > 128256 * 3072 * 4
    assert "concurrency: 4" in settled(planning, offer, context=8192).suggestions


def test_silent_cpu_spill(model):
    small = settled(model("llama-3b"), GEFORCE_940M, context=2048, concurrency=1)
    planning = model(
        "deepseek-671b-old", quantization="IQ1_S", types={"_exps": "IQ1_S", "": "Q4_K"}
    )
    large = settled(planning, V100S, context=24576, concurrency=1)
    for refusal in (small, large):
        assert "placement: hybrid" in refusal.suggestions
    assert "cache 114.4 GiB" in large.reason  # 117,120 MiB in the log


@pytest.mark.parametrize("name", ["deepseek-671b", "deepseek-671b-old"])
def test_context_times_parallel(model, name):
    plan = settled(model(name), H100S, context=24576, concurrency=4)
    assert (plan.context, plan.concurrency, plan.gpu_layers) == (24576, 4, 62)
    assert plan.flash_attention == (name == "deepseek-671b")


def test_context_times_parallel_when_all_of_it_is_demanded(model):
    fields = {"context": 24576, "concurrency": 4, "cache_tokens": 98304}
    assert settled(model("deepseek-671b"), H100S, **fields).fits
    refusal = settled(model("deepseek-671b-old"), H100S, **fields)
    assert "cache 457.5 GiB" in refusal.reason  # 468,480 MiB in the log


@pytest.mark.parametrize(("name", "trained"), [("embedder", 1024), ("embedder-large", 512)])
def test_embedding_input_over_trained_context(model, name, trained):
    planning, offer = model(name, context=trained), machine("8.6", 17612)
    assert f"context: {trained}" in settled(planning, offer, context=2048).suggestions
    plan = settled(planning, offer)
    assert plan.context == trained <= plan.micro_batch
