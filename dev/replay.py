"""Public logs of real CUDA loads, repeated on stand-in devices at each log's own settings.

`python -m dev.replay` prints the table of docs/accuracy.md. In cuda_loads.json, sizes are the
logged MiB; `split`, `on_cpu` and the model's tensor types were inferred by a model from each log.
"""

import json
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from dev import weightless
from kubefit_core import cards
from kubefit_core.llama import load
from kubefit_core.llama.stand_in import StandIn
from kubefit_core.memory.dry_run import Kernels
from kubefit_core.offer import Gpu
from kubefit_core.plan import Layout
from kubefit_core.units import MIB

LOADS: list[dict[str, Any]] = json.loads(Path(__file__).with_name("cuda_loads.json").read_text())


class Mebibytes(NamedTuple):
    weights: float
    cache: float
    compute: float


def logged(case: dict[str, Any]) -> list[Mebibytes]:
    return [Mebibytes(*(card[part] for part in Mebibytes._fields)) for card in case["cards"]]


def replayed(case: dict[str, Any], folder: Path) -> list[Mebibytes]:
    path = weightless.make(case["model"], folder, **case["changes"])
    layout = Layout(
        task="embed" if case["model"].startswith("embedder") else "generate",
        context=case["cells"],
        concurrency=case["sequences"],
        cache_tokens=case["cells"],
        cache_type=case["cache_type"],
        sequences=case["sequences"],
        micro_batch=case["micro_batch"],
        layer_split=case["split"],
    )
    gpus = [
        Gpu(product="", total_bytes=0, compute_capability=c["capability"]) for c in case["cards"]
    ]
    # One log pipelines a model that sits on one card, which takes an idle second card to repeat.
    idle = gpus * (case["pipelined"] and len(gpus) == 1)
    stand_ins = [StandIn(Kernels.of(gpu)) for gpu in gpus + idle]
    devices = [each.device for each in stand_ins]
    params = load.model_params(layout, devices, dry=True, on_cpu=case["on_cpu"])
    if case["pipelined"]:
        params.tensor_buft_overrides = None  # type: ignore[assignment]
    settings = load.context_params(layout)
    settings.n_outputs_max = case["outputs"]
    settings.flash_attn_type = int(case["flash"])
    settings.kv_unified = case["unified"]
    with load.with_context(load.read_model([path], params), settings, devices) as loaded:
        sizes = loaded.breakdown().gpus[: len(gpus)]
    return [Mebibytes(*(size / MIB for size in card)) for card in sizes]


def main() -> None:
    print("| Log | Card | Weights | Cache | Compute | Total |\n|---|---|--:|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        for case in LOADS:
            pairs = zip(case["cards"], replayed(case, Path(folder)), logged(case), strict=True)
            for card, ours, theirs in pairs:
                parts = " | ".join(
                    f"{a:,.1f} / {b:,.1f}" for a, b in zip(ours, theirs, strict=True)
                )
                name, error = cards.short_name(card["name"]), sum(ours) / sum(theirs) - 1
                print(f"| [{case['id']}]({case['source']}) | {name} | {parts} | {error:+.2%} |")


if __name__ == "__main__":
    main()
