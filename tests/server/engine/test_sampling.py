from collections import Counter
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefit_core.llama.candidates import CANDIDATES, Candidates
from kubefit_server.engine.messages import Sampling
from kubefit_server.engine.sampling import BatchPicker, Sampler, likeliest

OFF = {"temperature": 1, "top_k": 0, "top_p": 1, "min_p": 0}
LOGITS = np.log(np.array([0.1, 0.4, 0.05, 0.25, 0.2], np.float32))


class WholeRows:
    """A batch's outputs as the CPU gives them. It notes which rows were read."""

    def __init__(self, rows):
        self.rows, self.read = np.array(rows), set()
        self.rows.flags.writeable = False

    def candidates(self, indexes):
        return None

    def logits(self, index):
        self.read.add(index)
        return self.rows[index]


class WithCandidates(WholeRows):
    """A batch's outputs as a GPU gives them, which may take any of several equal tokens."""

    def candidates(self, indexes):
        rows = self.rows[indexes]
        tokens = rows.argpartition(-CANDIDATES)[:, -CANDIDATES:]
        logits = np.take_along_axis(rows, tokens, axis=1)
        return Candidates(tokens.astype(np.int32), logits, logits.min(axis=1))


def draws(count, logits=LOGITS, answer=(), **settings):
    history = [0, *answer]
    sampler = Sampler(Sampling(**OFF | settings), answer, history)
    picker, outputs = BatchPicker(len(logits)), WholeRows([logits])
    for _ in range(count):
        history += picker.pick([sampler], [0], outputs)
        sampler.accept(history[-1])
    return history[1:]


@given(st.integers(1, 5000), st.integers(1, 1500), st.integers(0, 99), st.floats(0, 0.999))
def test_likeliest_equals_a_full_sort(size, count, seed, masked):
    random = np.random.default_rng(seed)
    logits = random.permutation(size).astype(np.float32)
    logits[random.random(size) < masked] = -np.inf
    expected = [token for token in np.argsort(-logits)[:count] if logits[token] > -np.inf]
    assert likeliest(logits, count).tolist() == expected


@pytest.mark.parametrize(
    ("settings", "weights"),
    [
        ({}, [10, 40, 5, 25, 20]),
        ({"temperature": 0}, [0, 1, 0, 0, 0]),
        ({"temperature": 0.5}, [100, 1600, 25, 625, 400]),
        ({"top_k": 2}, [0, 40, 0, 25, 0]),
        ({"top_p": 0.8}, [0, 40, 0, 25, 20]),
        ({"top_p": 0}, [0, 1, 0, 0, 0]),
        ({"top_k": 3, "top_p": 0.7}, [0, 40, 0, 25, 0]),
        ({"min_p": 0.2}, [10, 40, 0, 25, 20]),
        ({"logit_bias": {1: -100, 2: np.log(9)}}, [10, 0, 45, 25, 20]),
    ],
)
def test_tokens_come_as_often_as_the_settings_say(settings, weights):
    counts = Counter(draws(3000, **settings))
    assert set(counts) == set(np.flatnonzero(weights))
    shares = [counts[token] / 3000 for token in range(5)]
    assert shares == pytest.approx(np.divide(weights, sum(weights)), abs=0.03)


def test_a_nucleus_of_thousands_is_kept_whole():
    flat = np.linspace(1, 0, 4000, dtype=np.float32)
    assert 3000 < max(draws(200, flat, top_p=0.9)) < 3500


@given(
    st.integers(1, 6000),
    st.integers(0, 999),
    st.sampled_from([0.1, 2, 8]),
    st.sampled_from([0, 0.9]),
    st.fixed_dictionaries(
        {
            "temperature": st.sampled_from([0.05, 1, 3]),
            "top_k": st.sampled_from([0, 1, 40, CANDIDATES, 2000, 10_000]),
            "top_p": st.sampled_from([0, 0.5, 0.9, 1]),
            "min_p": st.sampled_from([0, 0.05]),
        }
    ),
)
def test_the_draw_is_that_of_a_plain_sampler(size, seed, spread, masked, settings):
    random = np.random.default_rng(seed)
    logits = random.normal(0, spread, size).astype(np.float32)
    logits[1:][random.random(size - 1) < masked] = -np.inf

    kept = np.argsort(-logits)[: settings["top_k"] or None]
    odds = np.exp(logits.astype(float) - logits.max())
    if settings["top_p"] < 1:
        kept = kept[: odds[kept].cumsum().searchsorted(settings["top_p"] * odds[kept].sum()) + 1]
    kept = kept[odds[kept] >= settings["min_p"]]
    shares = np.zeros(size)
    shares[kept] = odds[kept] ** (1 / settings["temperature"])
    shares /= shares.sum()

    [token] = draws(1, logits, seed=seed, **settings)
    assert shares[token] > 0
    assert shares[:token].sum() - 1e-3 < Random(seed).random() < shares[: token + 1].sum() + 1e-3


def test_penalties_move_a_greedy_answer_on():
    assert draws(4, temperature=0, presence_penalty=1) == [1, 3, 4, 1]
    assert draws(4, temperature=0, frequency_penalty=0.3) == [1, 1, 3, 1]
    assert draws(4, temperature=0, repeat_penalty=3, repeat_last_n=1) == [1, 3, 1, 3]


def test_an_answer_taken_up_again_goes_on_as_it_would_have():
    whole = draws(40, seed=7, frequency_penalty=0.1)
    assert draws(25, answer=whole[:15], seed=7, frequency_penalty=0.1) == whole
    assert draws(40, seed=8, frequency_penalty=0.1) != whole


@pytest.mark.parametrize("top_k", [0, 40])
def test_output_that_is_not_a_number_gives_no_token(top_k):
    assert draws(1, np.array([1, np.nan], np.float32), top_k=top_k) == [None]


def test_top_k_takes_the_lowest_ids_among_equals():
    assert set(draws(100, np.array([0, 1, 2, 1, 1], np.float32), top_k=3)) == {1, 2, 3}


SETTINGS = st.builds(
    Sampling,
    seed=st.integers(0, 999),
    temperature=st.sampled_from([0, 0.8, 5]),
    top_k=st.sampled_from([0, 1, 40, 100, CANDIDATES, 500]),
    top_p=st.sampled_from([0.5, 1]),
    min_p=st.sampled_from([0, 0.05]),
    presence_penalty=st.sampled_from([0, 0, 2, -2]),
    frequency_penalty=st.sampled_from([0, 0, 1, -1]),
    repeat_penalty=st.sampled_from([1, 1, 3, 0.2]),
    logit_bias=st.sampled_from([{}, {}, {7: 100}, dict.fromkeys(range(900), -100)]),
)


@given(st.lists(SETTINGS, min_size=1, max_size=6), st.integers(0, 99), st.sampled_from([0, 1, 6]))
def test_a_batch_of_candidates_gives_each_the_token_of_its_whole_row(settings, seed, decimals):
    """Rounding makes ties, and an answer of likely tokens lets penalties empty the candidates."""
    random = np.random.default_rng(seed)
    rows = random.normal(0, 1, (len(settings), 1000)).round(decimals).astype(np.float32)
    samplers, expected = [], []
    for each, row in zip(settings, rows, strict=True):
        answer = [*range(20), *np.argsort(-row)[: random.choice([0, 30, 200])].tolist()]
        samplers.append(Sampler(each, answer, answer))
        samplers[-1].adjust(adjusted := row.copy())
        expected.append(samplers[-1].pick(adjusted))
    indexes = list(range(len(rows)))
    for outputs in (WholeRows(rows), WithCandidates(rows)):
        assert BatchPicker(1000).pick(samplers, indexes, outputs) == expected


def test_only_rows_whose_candidates_prove_nothing_are_read_whole():
    settings = [{}, {"temperature": 0}, {"presence_penalty": 1}, {"logit_bias": {1: -5}}]
    settings += [{"top_k": 0}, {"logit_bias": {1: 5}}]
    samplers = [Sampler(Sampling(**each), [999], banned=[998]) for each in settings]
    outputs = WithCandidates([np.linspace(0, 9, 1000, dtype=np.float32)] * 6)
    BatchPicker(1000).pick(samplers, list(range(6)), outputs)
    assert outputs.read == {4, 5}
