"""Grammars share a fixed amount of host memory."""

from array import array
from collections import defaultdict

import pytest

from dev import tiny
from dev.serving import cpu_plan
from kubefit_core.llama.load import load
from kubefit_core.llama.runner import Runner
from kubefit_core.memory import limits
from kubefit_core.spec import ModelSpec
from kubefit_server.engine.decoding import SequenceSampler
from kubefit_server.engine.generation import GenerationWorker
from kubefit_server.engine.messages import Failed, GenerateSequence, Sampling, Token
from kubefit_server.engine.segments import Prompt, TextSegment
from kubefit_server.engine.step_cost import StepCost


@pytest.fixture(scope="module", params=["dense", "hybrid"])
def answer(request, tmp_path_factory):
    """Gives eight answers, or their failures, and the most memory that their grammars had."""
    path = tiny.make(request.param, tmp_path_factory.mktemp("grammars"))
    plan = cpu_plan(ModelSpec(model=str(path), placement="cpu", context=512, concurrency=8))

    def run(share_of_limit):
        def size(sampler):
            return int(limits.grammar_bytes(8) * share_of_limit(len(sampler._sequence.answer)))

        with load(path, plan) as loaded, pytest.MonkeyPatch.context() as patch:
            patch.setattr(SequenceSampler, "grammar_bytes", property(size))
            cost = StepCost({1: 0.01, 512: 0.1}, 64, on_gpu=True)
            worker, answers, most = (
                GenerationWorker(Runner(loaded), plan, cost),
                defaultdict(list),
                0,
            )
            for id in range(8):
                prompt = Prompt([TextSegment(array("i", [65 + id] * 20).tobytes())])
                worker.add(
                    GenerateSequence(id, prompt, 30, Sampling(seed=id), "start: /[a-z]{20}/")
                )
            while worker.busy:
                for event in worker.schedule() + worker.run():
                    if isinstance(event, Token | Failed):
                        answers[event.id].append(getattr(event, "piece", None) or event)
                most = max(most, sum(map(size, worker._sampler.decoding.values())))
        return answers, most / limits.grammar_bytes(8)

    return run


@pytest.mark.parametrize("share", [lambda _: 0.3, lambda written: written / 25])
def test_answers_whose_grammars_do_not_fit_together_wait_and_are_unchanged(answer, share):
    answers, most = answer(share)
    assert answers == answer(lambda _: 0)[0]
    assert 0.5 < most <= 1


def test_a_grammar_that_is_over_the_limit_by_itself_fails(answer):
    answers, _ = answer(lambda _: 1.5)
    assert [events[-1].status for events in answers.values()] == [400] * 8
