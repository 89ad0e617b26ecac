"""Batching, caching and pausing change nothing that a request would have produced."""

import random
import string
from concurrent.futures import ThreadPoolExecutor

import llama_cpp
import pytest
from llama_cpp.llama import Llama

from dev import models, tiny
from kubefit_core.llama import library

pytestmark = pytest.mark.slow


def noise(seed, length):
    return "".join(random.Random(seed).choices(string.ascii_uppercase, k=length))


def steps(server):
    """Those of a `faulty` server since it became Ready."""
    return server.log.partition("is ready")[2].count("step")


def alone(path):
    """llama.cpp's greedy answers, each from an empty cache."""
    library.start()
    llama = Llama(
        str(path), n_ctx=1024, n_threads=1, n_threads_batch=1, flash_attn=True, verbose=False
    )

    def answer(prompt, count):
        llama.reset()
        llama_cpp.llama_memory_clear(llama_cpp.llama_get_memory(llama.ctx), True)
        tokens = llama.generate(llama.tokenize(prompt.encode(), special=True), temp=0)
        return llama.detokenize([next(tokens) for _ in range(count)]).decode()

    return answer


def test_greedy_output_is_llama_cpps_own(chat):
    expected = alone(models.chat())
    for prompt in ("def fibonacci(n):", "The three largest planets of the solar system are"):
        assert chat.text(prompt, max_tokens=24) == expected(prompt, 24)


@pytest.mark.parametrize("family", ["dense", "sliding-window", "recurrent", "hybrid", "mla"])
def test_a_warm_cache_answers_as_a_cold_one(serve, tmp_path, family):
    path = tiny.make(family, tmp_path)
    server, cold = serve(path, context=1024, concurrency=2), alone(path)
    base = noise(0, 12 * tiny.WINDOW)
    follow_up = base + cold(base, 8) + "NEXT"
    prompts = [base, follow_up, follow_up, base[:-10] + "EDIT", base[:500] + "EARLY", base[:40]]
    prompts += [base[:300] + noise(seed, 400) for seed in (1, 2, 3)]
    server.ready()
    answers = [server.complete(prompt, max_tokens=8).json() for prompt in prompts]
    assert [answer["choices"][0]["text"] for answer in answers] == [cold(p, 8) for p in prompts]
    assert answers[1]["usage"]["prompt_tokens_details"]["cached_tokens"] > len(base)


@pytest.mark.parametrize("family", ["dense", "sliding-window", "hybrid"])
def test_requests_that_outgrow_the_cache_together_all_finish_unchanged(serve, tmp_path, family):
    path = tiny.make(family, tmp_path)
    server = serve(path, context=512, cache_tokens=512).ready()
    prompts = [noise(0, 40) + noise(seed, 5 * seed) for seed in range(12)]
    # Noise could tip a close choice, so each answer is held to one token, and its odds compared.
    fields = {"max_tokens": 300, "logit_bias": {"65": 100}, "logprobs": 0}

    def odds(prompt):
        return server.complete(prompt, **fields).json()["choices"][0]["logprobs"]["token_logprobs"]

    with ThreadPoolExecutor(12) as clients:
        crowded = list(clients.map(odds, prompts))
    for prompt, got in zip(prompts[::3], crowded[::3], strict=True):
        assert got == pytest.approx(odds(prompt), abs=0.25)
    assert list(map(len, crowded)) == [300] * 12
    assert server.metric("engine_restarts_total") == 0
    assert server.metric("request_pauses_total") > 0


@pytest.mark.parametrize("family", ["dense", "sliding-window"])
def test_guessed_tokens_change_nothing(faulty, tmp_path, family):
    """Held to two letters, an answer keeps matching its own past, so many guesses are wrong."""
    path = tiny.make(family, tmp_path)
    server = faulty(model=str(path), context=1024).ready()
    fields = {"logit_bias": {"65": 100, "66": 100}, "temperature": 2, "seed": 1, "logprobs": 0}
    (choice,) = server.complete("START", max_tokens=400, **fields).json()["choices"]
    assert steps(server) < 380

    library.start()
    llama = Llama(str(path), n_ctx=1024, n_threads=1, logits_all=True, verbose=False)
    tokens = list(f"START{choice['text']}".encode())
    llama.eval(tokens)
    expected = llama.logits_to_logprobs(llama.scores)[range(4, 404), tokens[5:]]
    assert choice["logprobs"]["token_logprobs"] == pytest.approx(expected, abs=0.25)


def test_tokens_that_a_grammar_forces_take_no_steps_and_change_nothing(faulty):
    server = faulty().ready()
    names = [f"A LONG NAME OF A FIELD {number}" for number in range(5)]
    schema = {"properties": {name: {"type": "boolean"} for name in names}, "required": names}
    schema |= {"type": "object", "additionalProperties": False}
    wanted = {"response_format": {"type": "json_object", "schema": schema}}
    quick = server.text("START", **wanted)
    assert steps(server) <= len(quick) - len("".join(names))
    assert quick == server.text("START", logprobs=0, **wanted)
