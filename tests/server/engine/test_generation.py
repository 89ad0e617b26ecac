"""On real models, whatever is shared, saved or restored, the odds are those of a fresh start."""

import itertools
import random
from array import array

import msgspec
import pytest

from dev import tiny
from dev.serving import cpu_plan
from kubefit_core.llama.load import load
from kubefit_core.llama.runner import Run, Runner
from kubefit_core.spec import ModelSpec
from kubefit_server.engine.generation import GenerationWorker
from kubefit_server.engine.messages import GenerateSequence, Sampling, Started
from kubefit_server.engine.sampling import log_total
from kubefit_server.engine.segments import Prompt, TextSegment
from kubefit_server.engine.step_cost import StepCost

pytestmark = pytest.mark.slow

CONTEXT = 512
OPENING = 257  # <|im_start|>
# A window for each sequence is more than the smaller caches hold.
WIDE = {"attention.sliding_window": 200, "attention.sliding_window_pattern": 2}
MODELS = {
    "llama": ("dense", {}),
    "gemma": ("sliding-window", {}),
    "gpt-oss": ("sliding-window", {"architecture": "gpt-oss", "experts": (4, 2, 64), "keys": WIDE}),
    "mamba": ("recurrent", {}),
    "qwen": ("hybrid", {}),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request, tmp_path_factory):
    family, changes = MODELS[request.param]
    path = tiny.make(family, tmp_path_factory.mktemp("stateful"), **changes)
    fields = {"context": CONTEXT, "cache_tokens": 2048, "concurrency": 4}
    return path, cpu_plan(ModelSpec(model=str(path), placement="cpu", **fields))


class Traffic:
    """Conversations on two system prompts, whose answers come back as they were or changed."""

    def __init__(self, work):
        self.work, self.chance = work, random.Random(0)
        self.systems = [self.message(150), self.message(90)]
        self.prompts, self.answers, self.odds, self.done = [], [], [], []
        self.counts, self.cached, self.preemptions = [], 0, 0

    def message(self, length):
        return [OPENING, *self.chance.choices(range(32, 127), k=length)]

    def ask(self):
        chance = self.chance
        history = chance.choice(self.systems)
        if self.done and chance.random() < 0.7:
            id = chance.choice(self.done[-8:])
            turn = self.prompts[id] + chance.choice([self.answers[id], self.message(9)])
            history = turn if len(turn) < 360 else history
        prompt = [*history, *self.message(chance.randint(5, 60)), OPENING, 10]
        for _ in range(chance.choice([1, 1, 1, 3])):
            self.add(prompt, chance.randint(4, 80))

    def add(self, prompt, count):
        self.counts.append(count)
        for column, value in ((self.prompts, prompt), (self.answers, []), (self.odds, [])):
            column.append(value)
        self.send(id := len(self.prompts) - 1)
        return id

    def send(self, id):
        sampling = Sampling(seed=id, temperature=2, top_logprobs=0, ignore_eos=True)
        prompt = Prompt([TextSegment(array("i", self.prompts[id]).tobytes())])
        answer = array("i", self.answers[id]).tobytes()
        self.work.add(GenerateSequence(id, prompt, self.counts[id], sampling, answer=answer))

    def restart(self, work):
        self.work = work
        for id in sorted(set(range(len(self.prompts))) - set(self.done)):
            self.send(id)

    def step(self):
        report = self.work.report(self.work.schedule() + self.work.run())
        self.preemptions += report.preemptions
        for event in report.events:
            if isinstance(event, Started):
                self.cached += event.cached_tokens * (not self.answers[event.id])
                continue
            self.answers[event.id].append(event.token)
            self.odds[event.id].append(msgspec.msgpack.decode(event.logprobs)[0][1])
            self.done += [event.id] if event.finish else []


def fresh_odds(runner, prompt, answer):
    runner.clear()
    tokens = prompt + answer[:-1]
    runner.process([Run(0, 0, tokens, len(answer))])
    rows = map(runner.logits, range(len(prompt) - 1, len(tokens)))
    return [float(row[token]) - log_total(row) for row, token in zip(rows, answer, strict=True)]


def check_odds(traffic, path, plan, noise=0.05):
    with load(path, plan.model_copy(update={"sequences": 80})) as loaded:
        runner = Runner(loaded)
        for prompt, answer, odds in zip(
            traffic.prompts, traffic.answers, traffic.odds, strict=True
        ):
            assert odds == pytest.approx(fresh_odds(runner, prompt, answer), abs=noise)


@pytest.mark.parametrize("trouble", ["restart", "cache", "store"])
def test_every_answer_has_the_odds_of_a_fresh_start(model, trouble):
    path, plan = model
    changes = {
        "restart": {},
        "cache": {"cache_tokens": CONTEXT},
        "store": {"cache_tokens": 768, "micro_batch": 128, "checkpoint_bytes": 1 << 20},
    }
    tight = plan.model_copy(update=changes[trouble])
    with load(path, tight) as loaded:
        runner = Runner(loaded)

        def start():
            runner.clear()
            return GenerationWorker(runner, tight, StepCost({1: 0.01, 512: 0.1}, 64, on_gpu=True))

        traffic = Traffic(start())
        for step in itertools.count():
            if len(traffic.done) + 5 > len(traffic.prompts) < 30:
                traffic.ask()
            if not traffic.work.busy:
                break
            if step == 200 and trouble == "restart":
                traffic.restart(start())
            traffic.step()
        assert step > 200
    check_odds(traffic, path, plan)
    assert traffic.cached > 0.4 * sum(map(len, traffic.prompts))
    assert trouble != "cache" or traffic.preemptions or not runner.memory.stateful


@pytest.mark.parametrize("shared", [10, 200])
@pytest.mark.parametrize(("family", "kind"), [("dense", "f16"), ("dense", "q8_0"), ("mla", "f16")])
def test_an_ordinary_models_offloaded_conversations_go_on_unchanged(tmp_path, family, kind, shared):
    path = tiny.make(family, tmp_path)
    fields = {"context": CONTEXT, "cache_tokens": 768, "concurrency": 2, "cache_type": kind}
    plan = cpu_plan(ModelSpec(model=str(path), placement="cpu", **fields))
    plan = plan.model_copy(update={"checkpoint_bytes": 8 << 20})
    with load(path, plan) as loaded:
        traffic = Traffic(
            GenerationWorker(Runner(loaded), plan, StepCost({1: 0.01, 512: 0.1}, 64, on_gpu=True))
        )
        system = traffic.message(shared)
        prompts = [system + traffic.message(150) for _ in range(8)]
        for _ in range(3):
            traffic.cached = 0
            ids = [traffic.add(prompt, 10) for prompt in prompts]
            while traffic.work.busy:
                traffic.step()
            prompts = [traffic.prompts[n] + traffic.answers[n] + traffic.message(9) for n in ids]
    assert traffic.cached >= sum(len(traffic.prompts[id]) - 11 for id in ids)
    check_odds(traffic, path, plan, 0.05 if kind == "f16" else 0.3)
