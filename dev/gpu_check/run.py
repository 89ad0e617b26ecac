"""Runs the checks on models that it makes. The exit status is 1 if any of them failed."""

import os
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from dev import tiny, tokenizer, weightless, writer
from dev.gpu_check.checks import Finding, accuracy, out_of_memory, speed
from kubefit_core.planner import plan_here
from kubefit_core.spec import ModelSpec

# Their weights read as zeros, which take the same memory as any others.
_MODELS: list[tuple[str, dict[str, Any]]] = [
    *[(name, {}) for name in ("llama-1b", "llama-8b", "qwen-32b", "llama-70b", "qwen-30b-moe")],
    *[(name, {}) for name in ("gemma-12b", "gpt-oss-20b", "qwen-9b-hybrid", "mamba-7b")],
    ("deepseek-16b", {}),
    ("embedder", {"context": 512}),
    ("llama-8b", {"cache_type": "q8_0"}),
]


def _on_gpus(folder: Path, server: Path) -> Iterator[tuple[str, Iterator[Finding]]]:
    for name, fields in _MODELS:
        model = weightless.make(name, folder, vocabulary=True)
        fields = {"context": 16384, "placement": "hybrid"} | fields
        if plan_here(ModelSpec(model=str(model), **fields)).fits:
            yield f"{name} {fields}", accuracy(model, **fields)
        else:
            print(f"\n{name} is skipped: it is too large for this machine")
    # Few layers and many KV heads: any card holds the weights, and the cache fills any card.
    model = weightless.make("llama-8b", folder, vocabulary=True, layers=8, kv_heads=32)
    os.environ["CUDA_VISIBLE_DEVICES"] = os.environ.get("CUDA_VISIBLE_DEVICES", "0").split(",")[0]
    yield "out of memory", out_of_memory(model)
    shape = replace(
        weightless.SHAPES["llama-1b"], quantization="Q8_0", vocabulary=32768, tied=False
    )
    words = tokenizer.metadata(shape.vocabulary)
    model = writer.write(folder / "random-1b.gguf", shape, words, tiny.random_tensor)
    yield "speed of a random 1B model", speed(model, server, "gpu")


def _on_cpu(folder: Path, server: Path) -> Iterator[tuple[str, Iterator[Finding]]]:
    for family in tiny.FAMILIES:
        yield family, accuracy(tiny.make(family, folder), context=512, placement="cpu")
    yield "speed of a tiny model", speed(tiny.make("dense", folder), server, "cpu")


def main(engine: str, where: str) -> int:
    checks = _on_gpus if where == "gpu" else _on_cpu
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        for title, findings in checks(Path(folder), Path(engine) / "llama_cpp/lib/llama-server"):
            print(f"\n{title}", flush=True)
            try:
                for passed, text in findings:
                    failures += not passed
                    print(f"  {'ok    ' if passed else 'FAILED'} {text}", flush=True)
            except Exception as error:  # one broken check should not cost the rest of a rare run
                failures += 1
                print(f"  FAILED {error!r}", *getattr(error, "__notes__", ()), sep="\n")
    print(f"\n{failures} checks failed." if failures else "\nAll checks passed.")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
