"""A model split over two devices answers as it does on the CPU.

The devices are the RPC workers of `dev/rpc.py`, and all else is real: the planner sizes an equal
split, and `kubefit serve` checks the plan, loads it and answers over HTTP. Each answer is compared
with what the CPU computes for the same tokens from an empty cache.
"""

import os
import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import pytest

from dev import rpc, tiny, tokenizer
from dev.gpu_check.plans import divided
from kubefit_core.llama.load import load
from kubefit_core.llama.runner import Run, Runner
from kubefit_core.offer import Gpu
from kubefit_core.spec import ModelSpec
from kubefit_core.units import GIB
from kubefit_server.engine.sampling import log_total
from tests.server.conftest import Served

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
CARD = Gpu(product="worker", total_bytes=GIB, compute_capability="8.9")
CACHE_TOKENS = 512
ANSWER_TOKENS = 6
NOISE = 0.05  # in a log probability, from summing in batches of other sizes

# CUDA has flash attention for MLA only at real models' head sizes, and parking needs it.
DEEPSEEK_HEADS = tiny.FAMILIES["mla"].keys | {
    "attention.kv_lora_rank": 512,
    "attention.value_length": 512,
    "attention.key_length_mla": 128,
    "rope.dimension_count": 64,
}
# Enough layers for each device to have a cache of every kind. One in four of a hybrid's attends.
SHAPES = {
    "dense": {"layers": 4},
    "moe": {"layers": 4},
    "mla": {"layers": 4, "heads": 2, "head": 576, "keys": DEEPSEEK_HEADS},
    "sliding-window": {"layers": 4},
    "hybrid": {"layers": 8},
    "recurrent": {"layers": 4},
}

# A model's answer is made of printable ASCII and of the words that end its vocabulary.
VOCABULARY = tokenizer.metadata(tiny.FAMILIES["dense"].vocabulary)["tokenizer.ggml.tokens"]
TOKENS = {piece: token for token, piece in enumerate(VOCABULARY)} | {" ": ord(" ")}


class Answer(NamedTuple):
    history: list[int]
    """The prompt and the tokens that followed it."""
    cached_tokens: int


class Split:
    """A server whose model is on two devices, and the same model on this process's CPU."""

    def __init__(self, server, plan, cpu):
        self.server, self.plan, self._cpu = server, plan, cpu

    def ask(self, *prompts):
        """Sends the prompts all at once, and checks each answer against the CPU's."""
        with ThreadPoolExecutor(len(prompts)) as clients:
            responses = list(clients.map(self._complete, prompts))
        return list(map(self._checked, prompts, responses))

    def _complete(self, prompt):
        response = self.server.complete(prompt, max_tokens=ANSWER_TOKENS, logprobs=0)
        return response.raise_for_status().json()

    def _checked(self, prompt, response):
        logprobs = response["choices"][0]["logprobs"]
        answer = [TOKENS[piece] for piece in logprobs["tokens"]]
        self._cpu.clear()
        self._cpu.process([Run(0, 0, prompt + answer[:-1], ANSWER_TOKENS)])
        rows = [self._cpu.logits(len(prompt) - 1 + n) for n in range(ANSWER_TOKENS)]
        for row, token, logprob in zip(rows, answer, logprobs["token_logprobs"], strict=True):
            assert row[token] > row.max() - NOISE, "The CPU would have chosen another token."
            assert logprob == pytest.approx(float(row[token]) - log_total(row), abs=NOISE)
        return Answer(prompt + answer, response["usage"]["prompt_tokens_details"]["cached_tokens"])


def noise(seed, length):
    """Tokens that begin differently for each seed, so that no two share a prefix by chance."""
    return [ord("A") + seed, *random.Random(seed).choices(range(32, 127), k=length - 1)]


@pytest.fixture(scope="module")
def workers():
    with rpc.Worker() as first, rpc.Worker() as second:
        yield first.endpoint(), second.endpoint()


@pytest.fixture(scope="module", params=SHAPES)
def split(request, workers, tmp_path_factory):
    path = tiny.make(request.param, tmp_path_factory.mktemp("split"), **SHAPES[request.param])
    spec = ModelSpec(
        model=str(path), context=CACHE_TOKENS, cache_tokens=CACHE_TOKENS, concurrency=2
    )
    plan = divided(spec, [CARD, CARD])
    environment = {
        "PYTHONPATH": os.pathsep.join(map(str, [HERE / "rpc", HERE.parents[1]])),
        "RPC_WORKERS": " ".join(workers),
    }
    on_cpu = plan.model_copy(update={"layer_split": (), "sequences": ANSWER_TOKENS})
    with Served.as_pod("test", spec, plan, **environment) as server, load(path, on_cpu) as loaded:
        yield Split(server.ready(), plan, Runner(loaded))
        # A restart would hide a crash, since the new engine goes on with the same answers.
        assert server.metric("engine_restarts_total") == 0, server.log


def test_each_device_holds_the_layers_that_were_planned_for_it(split):
    assert len(split.plan.gpus) == 2
    assert split.server.metric("layers", placement="cpu") == 0
    for index, planned in enumerate(split.plan.gpus):
        for part, size in (("weights", planned.weights_bytes), ("cache", planned.cache_bytes)):
            used = split.server.metric("memory_used_bytes", device=f"gpu{index}", part=part)
            assert size > 0
            assert used == pytest.approx(size, rel=0.01)  # CUDA aligns tensors more widely


def test_answers_are_the_cpus_alone_and_in_a_crowd(split):
    answers = split.ask(noise(0, 400))
    answers += split.ask(*[noise(seed, 30 * seed) for seed in range(1, 5)])
    assert [answer.cached_tokens for answer in answers] == [0] * 5


def test_parked_conversations_go_on_as_on_the_cpu(split):
    """Four conversations share nothing, and outgrow both the cache and a stateful model's slots."""
    first_turns = [split.ask(noise(seed, 200))[0] for seed in range(10, 14)]
    assert [turn.cached_tokens for turn in first_turns] == [0] * 4

    for turn in first_turns:
        (following,) = split.ask(turn.history + noise(14, 10))
        assert following.cached_tokens == len(turn.history) - 1
    assert sum(len(turn.history) for turn in first_turns) > 1.5 * CACHE_TOKENS


def test_prompts_that_branch_from_a_shared_one_go_on_as_on_the_cpu(split):
    """A stateful model cannot be cut back from the two long branches, and needs a checkpoint.

    It takes one at the second. The later ones are short, so that they see the restored window.
    """
    shared = noise(20, 100)
    for seed in (21, 22):
        split.ask(shared + noise(seed, 2 * tiny.WINDOW))
    answers = split.ask(shared + noise(23, 8))
    answers += split.ask(shared + noise(24, 8), shared + noise(25, 8))
    assert [answer.cached_tokens for answer in answers] == [len(shared)] * 3
