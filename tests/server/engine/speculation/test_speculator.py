"""Every kind of draft saves steps, and leaves the answers and their odds as they were."""

import itertools
import random
from array import array

import msgspec
import numpy as np
import pytest

from dev import tiny
from dev.serving import Server
from kubefit_core.llama.draft_runner import DraftToken
from kubefit_core.llama.runner import Run
from kubefit_server.engine.messages import GenerateSequence, Sampling, Token
from kubefit_server.engine.segments import CacheKey, Prompt, TextSegment
from kubefit_server.engine.speculation.drafter import Drafter
from kubefit_server.engine.speculation.model import Acceptance
from tests.server.engine.speculation.predictable import KINDS, Engine
from tests.server.engine.test_decoding import device  # noqa: F401
from tests.server.engine.test_generation import Traffic, check_odds

pytestmark = pytest.mark.slow

NOISE = 0.03
COUNTING = list(range(32, 127))


@pytest.fixture(scope="module", params=KINDS)
def engine(request, tmp_path_factory):
    return Engine(request.param, tmp_path_factory.mktemp("drafts"), NOISE)


@pytest.fixture
def written(monkeypatch):
    """Every draft from a model or a head, after the tokens that it follows."""
    drafts, draft = [], Drafter.draft

    def noting(self, sequences, length):
        new = draft(self, sequences, length)
        drafts.extend((list(each.tokens), list(tokens)) for each, tokens in new.items())
        return new

    monkeypatch.setattr(Drafter, "draft", noting)
    return drafts


def answer(work, prompts, count, temperature=0, key=b""):
    """Returns the tokens and the odds of each answer, and the number of steps taken."""
    for id, tokens in enumerate(prompts):
        prompt = Prompt([TextSegment(array("i", tokens).tobytes())], CacheKey(key))
        settings = {"top_p": 1, "min_p": 0, "top_logprobs": 0, "ignore_eos": True}
        sampling = Sampling(seed=id, temperature=temperature, **settings)
        work.add(GenerateSequence(id, prompt, count, sampling))
    tokens, odds, steps = [[] for _ in prompts], [[] for _ in prompts], 0
    while work.busy:
        steps += 1
        for event in work.schedule() + work.run():
            if isinstance(event, Token):
                tokens[event.id].append(event.token)
                odds[event.id].append(msgspec.msgpack.decode(event.logprobs)[0][1])
    return tokens, np.array(odds), steps


def text(seed, length):
    return random.Random(seed).choices(COUNTING, k=length)


def test_no_draft_goes_past_the_context(engine, monkeypatch):
    with engine.loaded(context=128):
        ends, submit = [], engine.runner.submit

        def noting(runs):
            runs = list(runs)
            ends.extend(run.position + len(run.tokens) for run in runs)
            return submit(runs)

        monkeypatch.setattr(engine.runner, "submit", noting)
        for length in range(120, 126):
            answer(engine.start(), [(2 * COUNTING)[:length]], 128 - length)
    assert 126 < max(ends) <= 128


@pytest.mark.parametrize(("temperature", "clients"), [(0, 3), (1, 1), (1, 3)])
def test_answers_are_those_without_drafts_in_fewer_steps(engine, temperature, clients):
    prompts = [COUNTING + text(seed, 20) for seed in range(clients)]
    # With one row of logits for each sequence, there is none for a draft.
    with engine.loaded(draft_kind=None, rollback_tokens=0, sequences=clients, concurrency=clients):
        tokens, odds, steps = answer(engine.start(), prompts, 40, temperature)
    assert steps >= 40
    with engine.loaded():
        work = engine.start()
        for _ in ("cold", "from the cache"):
            drafted = answer(work, prompts, 40, temperature)
            assert drafted[0] == tokens
            assert drafted[1] == pytest.approx(odds, abs=0.01)
            assert drafted[2] < 0.9 * steps


@pytest.mark.parametrize("trouble", ["restart", "cache", "store"])
def test_every_answer_has_the_odds_of_a_fresh_start(engine, trouble, written):
    changes = {
        "restart": {},
        "cache": {"cache_tokens": 512, "checkpoint_bytes": 0},
        "store": {"cache_tokens": 768, "micro_batch": 128, "checkpoint_bytes": 8 << 20},
    }
    with engine.loaded(**changes[trouble]):
        traffic = Traffic(engine.start())
        for step in itertools.count():
            if len(traffic.done) + 5 > len(traffic.prompts) < 20:
                traffic.ask()
            if not traffic.work.busy:
                break
            if step == 50 and trouble == "restart":
                traffic.restart(engine.start())
            traffic.step()
        assert step > 50
    check_odds(traffic, engine.path, engine.plain, noise=0.01)
    if engine.plan.draft_kind:
        counted_on = [draft[0] == 32 + (before[-1] - 31) % 95 for before, draft in written]
        assert len(counted_on) > 50 and np.mean(counted_on) > 0.33  # by chance, one in 95


@pytest.mark.parametrize(
    ("kind", "on_device"),
    [*((kind, True) for kind in ("model", "hybrid-mtp", "eagle3")), ("mtp", False)],
)
def test_a_draft_that_predicts_well_is_accepted_whole(
    tmp_path, monkeypatch, request, kind, on_device, written
):
    placement = (
        {"devices": [request.getfixturevalue("device")], "layer_split": (6,)} if on_device else {}
    )
    with Engine(kind, tmp_path, noise=0).loaded(**placement) as engine:
        batches, prefill = [], engine.draft.prefill
        monkeypatch.setattr(engine.draft, "prefill", lambda *both: batches.append(prefill(*both)))
        prompts = [[*text(start, 20), start, start + 1] for start in range(32, 44, 3)]
        steps = answer(engine.start(), prompts, 60)[2]
    assert steps <= 2 + 60 / 4  # a hybrid stops in the prompt for a checkpoint
    assert len(batches) <= len(prompts) + steps  # all catch up together
    assert sum(len(draft) for _, draft in written) >= 0.7 * 60 * len(prompts)
    for before, draft in written:
        assert draft == list(range(before[-1] + 1, before[-1] + 1 + len(draft)))


@pytest.mark.parametrize("kind", ["model", "mtp", "hybrid-mtp", "eagle3"])
def test_a_draft_is_what_a_fresh_cache_would_give(tmp_path, monkeypatch, kind, written):
    monkeypatch.setattr(Acceptance, "count", lambda self, accepted: None)  # it never gives up
    with Engine(kind, tmp_path).loaded(micro_batch=64) as engine:
        work, system = engine.start(), text(0, 100)
        prompts = [system + text(seed, 30) for seed in (1, 2)]
        answers = answer(work, prompts, 12, temperature=2)[0]
        answer(work, [prompts[0] + answers[0] + text(3, 30)], 12, temperature=2)
    with engine.loaded():
        agree = [fresh_draft(engine, before) == draft[0] for before, draft in written]
    assert len(agree) > 15 and np.mean(agree) > 0.9


def fresh_draft(engine, tokens):
    draft = engine.draft
    engine.start()
    engine.runner.process([Run(0, 0, tokens, 1)])
    states = np.roll(draft.target_states(len(tokens)), 1, axis=0)
    states[0] = 0
    placed = [DraftToken(0, position, token) for position, token in enumerate(tokens)]
    for start in range(0, len(tokens) - 1, 64):
        draft.prefill(
            placed[:-1][start : start + 64], draft.encode(states[:-1][start : start + 64])
        )
    return draft.predict(placed[-1:], draft.encode(states[-1:]))[0][0]


def test_a_draft_that_loses_is_only_probed_until_it_pays_again(tmp_path, written):
    with Engine("mtp", tmp_path, noise=0).loaded() as engine:
        work = engine.start()
        answer(work, [[32, 33]], 100, temperature=50)  # it cannot foresee such tokens
        written.clear()
        answer(work, [[32, 33]], 400, temperature=50)
        # A probe takes 1.5 passes of a tenth of a step each, and a hundredth of 400 steps is 4.
        assert 0 < len(written) <= 4 / 0.15 and {len(draft) for _, draft in written} == {1}
        assert answer(work, [[32, 33]], 80, key=b"another")[2] < 25
        steps = [answer(work, [[32, 33]], 80)[2] for _ in range(8)]
    assert steps[0] == 80 and steps[-1] < 25


def test_a_draft_that_is_too_slow_computes_nothing(tmp_path, written):
    with Engine("model", tmp_path, noise=0).loaded() as engine:
        assert answer(engine.start(draft_seconds=1e-6), [text(0, 300)], 80)[2] == 80
    assert not written


def test_a_long_match_is_preferred_to_a_draft_model(tmp_path, written):
    with Engine("model", tmp_path, noise=0).loaded() as engine:
        assert answer(engine.start(), [COUNTING * 2], 200)[2] < 200 / 8
    assert len(written) <= 2


@pytest.mark.parametrize("padded", ["target", "draft"])
def test_vocabularies_may_be_padded_differently(tmp_path, padded, written):
    engine = Engine("model", tmp_path)
    tiny.make("dense", tmp_path / padded, layers=4, vocabulary=2000)
    prompt = [*text(0, 20), 1999 if padded == "target" else 65]
    with engine.loaded():
        answer(engine.start(), [prompt], 40)
    assert written and max(max(draft) for _, draft in written) < tiny.FAMILIES["dense"].vocabulary


def test_a_head_goes_on_from_a_prefix_that_only_the_target_has(tmp_path):
    with Engine("mtp", tmp_path, noise=0).loaded() as engine:
        work, document = engine.start(), text(0, 200)
        answer(work, [document], 1)
        engine.drafter._cache.make_room(engine.current.cache_tokens)
        assert answer(work, [[*document, 32, 33]], 64)[2] < 64 / 4


def test_a_hybrid_outlives_an_answer_that_fails_in_a_drafted_step(tmp_path, monkeypatch):
    with Engine("hybrid-mtp", tmp_path, noise=0).loaded() as engine:
        work = engine.start()
        prompt = Prompt([TextSegment(array("i", [32, 33]).tobytes())])
        work.add(GenerateSequence(0, prompt, 40, Sampling()))
        work.schedule()
        work.run()
        with monkeypatch.context() as patch:
            patch.setattr(engine.runner, "logits", lambda _: np.full(1024, np.nan, np.float32))
            assert [event.status for event in work.schedule() + work.run()] == [500]
        assert answer(work, [[32, 33, 34]], 20)[0] == [list(range(35, 55))]


@pytest.mark.parametrize("kind", ["hybrid-mtp", "eagle3"])
def test_a_server_plans_and_loads_its_draft(tmp_path, kind):
    engine = Engine(kind, tmp_path, NOISE)
    chosen = ["--draft", *engine.draft_paths] if engine.draft_paths else []
    body = {"prompt": "abc", "max_tokens": 60, "temperature": 2, "seed": 1}
    texts, sizes = [], []
    for flags in (chosen, ["--draft", "none"]):
        with Server(engine.path, "--placement", "cpu", "--context", 512, *flags).ready() as server:
            texts.append(
                server.http.post("/v1/completions", json=body).json()["choices"][0]["text"]
            )
            sizes.append(server.metric("memory_used_bytes"))
    assert texts[0] == texts[1] and len(texts[0]) == 60
    assert sizes[0] > sizes[1]
