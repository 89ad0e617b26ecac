"""`python -m bench.card_wait`: the host's time in each step that a GPU has to wait for.

The engine's own loop serves Llama 3.1 8B's shape, with 32 layers and 128,256 tokens, through the
real CUDA backend on a hollow card. The clock counts CPU time from the moment that one batch's
results are ready until the call that submits the next has returned. It is the mean over the steps
in which every stream decodes, at the default sampling settings, so it includes those that rebuild
the graph. It leaves out the time that CUDA's driver takes, since there is none.

llama.cpp rebuilds its graph whenever the highest cell in use passes a multiple of 256. So this is
measured twice: in a cache that has been full, and in a new one that is still filling.

A hollow card returns zeros. No sampler meets those: all tokens tie, so no candidates could prove
anything. With the clock stopped, each output is therefore replaced by real logits.
"""

import json
import os
import random
import socket
import subprocess
import sys
import tempfile
import time
from array import array
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from statistics import linear_regression
from typing import Any
from unittest.mock import patch

import llama_cpp
import numpy as np

from bench import texts
from dev import models, weightless
from dev.cuda import backend, hollow
from dev.gpu_check.plans import divided
from dev.serving import cpu_plan
from kubefit_core.child.channel import Channel
from kubefit_core.llama import library
from kubefit_core.llama.candidates import CANDIDATES
from kubefit_core.llama.load import load
from kubefit_core.llama.runner import Run, Runner
from kubefit_core.plan import Plan
from kubefit_core.spec import ModelSpec
from kubefit_server.engine.__main__ import serve
from kubefit_server.engine.generation import GenerationWorker
from kubefit_server.engine.messages import Command, GenerateSequence, Sampling
from kubefit_server.engine.sampling import Logits
from kubefit_server.engine.segments import Prompt, TextSegment
from kubefit_server.engine.step_cost import StepCost

STREAMS = (1, 2, 4, 8, 16, 32, 64)
_PROMPT_TOKENS, _STEPS = 500, 256  # each sequence passes a multiple of 256 tokens once
_MODEL = "llama-8b"


def real_logits(width: int) -> Logits:
    """SmolLM2's logits along a document, each row widened with more of its unlikely tokens."""
    spec = ModelSpec(model=str(models.chat()), placement="cpu", cpu=1, context=512)
    rows = []
    with load(models.chat(), cpu_plan(spec)) as loaded:
        runner = Runner(loaded)
        for position, token in enumerate(texts.tokens(*texts.Texts("held-out").documents(1, 200))):
            real = runner.logits(*runner.process([Run(0, position, [token], 1)]))
            unlikely = np.resize(real[real < np.median(real)], width - len(real))
            rows.append(np.concatenate([real, unlikely]))
    return np.array(rows)


class _EnoughStepsError(Exception):
    pass


class TimedRunner(Runner):
    """Gives real logits, and adds up the time from the end of a batch to the start of the next."""

    def begin(self, rows: Logits, streams: int) -> None:
        rows[:, self.vocabulary.ends] = rows.min()
        self._rows, self._streams, self._random = rows, streams, np.random.default_rng(0)
        self._tokens = rows.argpartition(-CANDIDATES)[:, -CANDIDATES:]
        self._values = np.take_along_axis(rows, self._tokens, axis=1)
        self.seconds = {"kubefit": 0.0, "llama.cpp": 0.0}
        self.steps, self._idle_since, self._is_counted = 0, 0.0, False

    def timed(self, process: Callable[..., int]) -> Callable[..., int]:
        def call(*arguments: Any) -> int:
            began = time.thread_time()
            code = process(*arguments)
            if self._is_counted:
                self.seconds["llama.cpp"] += time.thread_time() - began
                self.seconds["kubefit"] += began - self._idle_since
                self.steps += 1
            return code

        return call

    def wait(self) -> float:
        if self.steps == _STEPS:
            raise _EnoughStepsError
        began = time.thread_time()
        waited = super().wait()
        collecting = time.thread_time() - began
        indexes = self._output_indexes
        chosen = self._random.integers(len(self._rows), size=len(indexes))
        whole = np.ones(len(indexes), bool)
        if picked := self._candidates:
            whole = np.isinf(picked.floors)
            picked.tokens[:], picked.logits[:] = self._tokens[chosen], self._values[chosen]
            picked.floors[~whole] = picked.logits[~whole].min(axis=1)
        for row in np.flatnonzero(whole):
            self.logits(indexes[row])[:] = self._rows[chosen[row]]
        self._is_counted = self._is_counted or len(indexes) >= self._streams
        self._idle_since = time.thread_time() - collecting
        return waited


def step_seconds(runner: TimedRunner, plan: Plan, streams: int) -> dict[str, float]:
    for seq_id in range(plan.sequences - 1):
        runner.memory.truncate(seq_id, 0)
    worker = GenerationWorker(runner, plan, StepCost({1: 0.005, 4096: 0.2}, 4096, on_gpu=True))
    for id in range(streams):
        tokens = array("i", random.Random(id).choices(range(300, 30_000), k=_PROMPT_TOKENS))
        prompt = Prompt([TextSegment(tokens.tobytes())])
        worker.add(GenerateSequence(id, prompt, plan.context - len(tokens), Sampling(seed=id)))
    engine, front = socket.socketpair()
    with (
        subprocess.Popen(["cat"], stdin=front.fileno(), stdout=subprocess.DEVNULL),
        engine,
        front,
        patch.object(llama_cpp, "llama_process", runner.timed(llama_cpp.llama_process)),
        suppress(_EnoughStepsError),
    ):
        serve(Channel(engine, Command), worker)
    return {name: seconds / runner.steps for name, seconds in runner.seconds.items()}


def hold_last_cell(runner: Runner, plan: Plan) -> None:
    """Fills the cache, ending with one token in the last slot, which no stream takes."""
    runner.clear()
    length = plan.micro_batch
    for number, start in enumerate(range(0, plan.cache_tokens - 1, length)):
        turn, seq_id = divmod(number, plan.sequences - 1)
        tokens = [300] * min(length, plan.cache_tokens - 1 - start)
        runner.submit([Run(seq_id, turn * length, tokens, 0)])
    runner.submit([Run(plan.sequences - 1, 0, [300], 0)])


def on_hollow_card(plan: Plan, rows: Logits) -> dict[str, list[dict[str, float]]]:
    runner = TimedRunner(load(Path(plan.files[0].url), plan, library.gpus()))

    def measure(streams: int) -> dict[str, float]:
        runner.begin(rows, streams)
        return step_seconds(runner, plan, streams)

    filling = list(map(measure, STREAMS))
    hold_last_cell(runner, plan)
    return {"has been full": list(map(measure, STREAMS)), "is still filling": filling}


def prepare(folder: Path) -> dict[str, str]:
    """Writes the plan and the logits there, and returns the environment of a hollow machine."""
    card, model = hollow.GENERATIONS["hopper"], weightless.make(_MODEL, folder, vocabulary=True)
    sizes = {"context": 2048, "cache_tokens": 2048 * STREAMS[-1], "concurrency": STREAMS[-1]}
    plan = divided(ModelSpec.model_validate({"model": str(model), **sizes}), [card.as_labelled])
    (folder / "plan.json").write_text(plan.to_json())
    np.save(folder / "logits.npy", real_logits(weightless.SHAPES[_MODEL].vocabulary))
    libraries = hollow.build_runtime(folder, backend.library(), backend.toolkit())
    machine = hollow.Machine(folder / "machine", libraries, [card])
    return machine.environment | {"PYTHONPATH": str(backend.installed())}


def main() -> None:
    if sys.argv[1:]:  # the engine's process, which finds the hollow libraries only as it starts
        folder = Path(sys.argv[1])
        plan = Plan.model_validate_json((folder / "plan.json").read_text())
        print(json.dumps(on_hollow_card(plan, np.load(folder / "logits.npy"))))
        return
    with tempfile.TemporaryDirectory() as name:
        environment = os.environ | prepare(Path(name))
        command = [sys.executable, "-m", "bench.card_wait", name]
        results = json.loads(subprocess.check_output(command, env=environment))
    for cache, steps in results.items():
        each, fixed = linear_regression(STREAMS, [sum(step.values()) for step in steps])
        print(f"In a cache that {cache}: {fixed * 1e3:.2f} ms + {each * 1e6:.1f} µs a stream.\n")
        print("| Streams | kubefit, ms | llama.cpp, ms | Both, ms |\n|---|---|---|---|")
        for streams, step in zip(STREAMS, steps, strict=True):
            figures = step["kubefit"], step["llama.cpp"], sum(step.values())
            print(f"| {streams} |", *(f"{seconds * 1e3:.2f} |" for seconds in figures))
        print()


if __name__ == "__main__":
    main()
