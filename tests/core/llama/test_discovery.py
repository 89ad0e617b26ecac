"""This machine's cards, with a stand-in for CUDA's device and a made-up NVML."""

import pynvml

from kubefit_core.llama import discovery, library
from kubefit_core.llama.stand_in import StandIn
from kubefit_core.memory.dry_run import AMPERE, Kernels


def test_a_card_gets_its_memory_from_ggml_and_its_capability_from_nvml(monkeypatch):
    known, other = StandIn(Kernels(AMPERE)), StandIn(Kernels(AMPERE, unified=True))
    monkeypatch.setattr(library, "gpus", lambda: [known.device, other.device])
    for name, answer in {
        "Init": None,
        "DeviceGetCount": 1,
        "DeviceGetHandleByIndex": object(),
        "DeviceGetCudaComputeCapability": (8, 6),
        "DeviceGetName": known.device.description,
    }.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", lambda *_, answer=answer: answer)
    first, second = discovery.cards().values()
    assert (first.free_bytes, first.total_bytes) == known.device.memory()
    assert (first.compute_capability, first.unified) == ("8.6", False)
    assert (second.compute_capability, second.unified) == (None, True)
