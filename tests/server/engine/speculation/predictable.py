"""Tiny real models that mostly count through ASCII, and drafts that predict them.

Embeddings are one-hot, and the output maps each character to the next or, less likely, to the one
after. The layers add `noise`, which depends on the whole context. A head works its token out from
the hidden state, so it is right only if it gets that of the token before, and then its own.
"""

from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from dev import tiny, tokenizer, writer
from dev.serving import cpu_plan
from kubefit_core.llama.draft import load_draft
from kubefit_core.llama.draft_runner import DraftRunner
from kubefit_core.llama.load import load
from kubefit_core.llama.runner import Runner
from kubefit_core.spec import ModelSpec
from kubefit_server.engine.generation import GenerationWorker
from kubefit_server.engine.speculation.drafter import Drafter
from kubefit_server.engine.step_cost import StepCost

KINDS = {  # the target's family, the kind of draft, and the family of its file
    "model": ("dense", "model", "dense"),
    "sliding-model": ("hybrid", "model", "sliding-window"),
    "mtp": ("moe-mtp", "mtp", None),
    "hybrid-mtp": ("hybrid-mtp", "mtp", None),
    "eagle3": ("dense", "eagle3", "eagle3"),
    "hybrid-ngram": ("hybrid", None, None),
}
_WIDTH = 128
_SAME, _NEXT = np.eye(_WIDTH), np.zeros((_WIDTH, _WIDTH))
_NEXT[np.roll(range(32, 127), -1), range(32, 127)] = 1
_WRITES_TO_STATE = ("attn_output", "ssm_out", "ffn_down", "post_ffw_norm")


def make(family, path, noise):
    shape = (tiny.FAMILIES | tiny.DRAFTING)[family]
    shape = replace(shape, ffn=_WIDTH, vocabulary=1024, layers=1 if family == "eagle3" else 4)
    padding = np.zeros((shape.vocabulary - _WIDTH, _WIDTH))
    exact = {
        "token_embd.weight": np.resize(_SAME, (shape.vocabulary, _WIDTH)),
        "output.weight": np.vstack([_NEXT + 0.8 * _NEXT @ _NEXT, padding]),
        "blk.4.nextn.eh_proj.weight": np.hstack([0.1 * _SAME, _NEXT]),
    }
    if family == "eagle3":  # its feed-forward layer takes the state one character on
        exact["fc.weight"] = np.hstack([_SAME] * 3) / 3
        exact["blk.0.ffn_gate.weight"] = exact["blk.0.ffn_up.weight"] = _SAME
        exact["blk.0.ffn_down.weight"] = (_NEXT - _SAME) / _WIDTH

    def fill(name, dimensions, kind):
        values = (
            np.ones(dimensions) if "norm" in name else tiny.random_tensor(name, dimensions, kind)
        )
        if any(part in name for part in _WRITES_TO_STATE):
            values = noise * values
        return exact.get(name, values).astype(np.float32)

    return writer.write(path, shape, tokenizer.metadata(shape.vocabulary), fill)


class Engine:
    """A target and its draft. Its timings are those of a GPU, and too short to be corrected."""

    def __init__(self, kind, folder, noise=None):
        """With no `noise`, all the weights are random."""
        family, draft_kind, draft_family = KINDS[kind]

        def write(family, name):
            if noise is None:
                return tiny.make(family, folder / name, layers=1 if family == "eagle3" else 4)
            return make(family, folder / f"{name}.gguf", noise)

        self.path = write(family, "target")
        self.draft_paths = [write(draft_family, "draft")] if draft_family else []
        fields = {"context": 512, "cache_tokens": 2048, "concurrency": 4}
        plan = cpu_plan(ModelSpec(model=str(self.path), placement="cpu", **fields))
        self.plain = plan.changed(draft_kind=None, rollback_tokens=0, sequences=16)
        self.plan = self.plain.changed(draft_kind=draft_kind, rollback_tokens=3)

    @contextmanager
    def loaded(self, devices=(), **changes):
        plan = self.current = self.plan.changed(**changes)
        with load(self.path, plan, devices) as target:
            self.runner, self.draft = Runner(target), None
            if not plan.draft_kind:
                yield self
                return
            with load_draft(target, self.draft_paths, plan) as draft:
                Drafter.warmed_up(draft, plan)
                self.draft = DraftRunner(draft)
                yield self

    def start(self, draft_seconds=1e-7):
        """Returns a worker with empty caches. A step of the target takes 1e-6 seconds."""
        self.runner.clear()
        self.drafter = None
        if self.draft:
            self.draft.memory.clear()
            self.drafter = Drafter(
                self.draft, self.current, {1: draft_seconds, 64: 2 * draft_seconds}
            )
        cost = StepCost({1: 1e-6, 512: 1e-5}, 4096, on_gpu=True)
        return GenerationWorker(self.runner, self.current, cost, self.drafter)
