"""Remembered passages, on a real vocabulary."""

import tracemalloc
from unittest.mock import patch

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefit_core.llama.vocabulary import Vocabulary
from kubefit_core.units import MIB
from kubefit_server.prompt.passages import PassageCache
from tests.server import scripted

# The first holds the second, and the last starts inside the one before it.
AWKWARD = ["a{turn}", "{turn}", "[ab]", "b] and on"]
TEMPLATE = "<|im_start|> <|im_end|> {turn} [ab]"


@pytest.fixture(scope="module")
def vocabulary(tmp_path_factory):
    path = tmp_path_factory.mktemp("vocabulary") / "model.gguf"
    return Vocabulary.open(scripted.make(path, {}, "", AWKWARD))


@pytest.fixture(scope="module")
def passages(vocabulary):
    return PassageCache(vocabulary, TEMPLATE)


parts = st.sampled_from([*AWKWARD, "[ab] and on", "<|im_start|>", "<|im_end|>", "<|im_", " \n"])


@given(st.lists(st.tuples(st.sampled_from([0, 600, 1100]), parts), max_size=8))
def test_tokens_are_those_of_the_whole_text(vocabulary, passages, pieces):
    text = "".join("x" * length + part for length, part in pieces)
    whole = vocabulary.tokenize(text, control=True)
    passages.tokenize(text).append(0)  # the caller's to edit
    assert passages.tokenize(text) == whole


def test_a_next_turn_tokenizes_only_what_is_new(vocabulary, passages):
    chat = "".join(f"<|im_start|>{f'turn {n} ' * 300}<|im_end|>\n" for n in range(10))
    passages.tokenize(chat + "<|im_start|>")
    with patch.object(vocabulary, "tokenize", wraps=vocabulary.tokenize) as tokenize:
        passages.tokenize(chat + "<|im_start|>And then?")
    assert [call.args[0] for call in tokenize.mock_calls] == ["<|im_end|>\n<|im_start|>And then?"]


def test_a_passage_is_not_remembered_for_another_scope(vocabulary, passages):
    passage = "A secret. " * 200
    passages.tokenize(passage, b"one")
    with patch.object(vocabulary, "tokenize", wraps=vocabulary.tokenize) as tokenize:
        passages.tokenize(passage, b"one")
        assert not tokenize.called
        passages.tokenize(passage, b"two")
        assert tokenize.called


def test_what_is_remembered_is_bounded(passages):
    tracemalloc.start()
    try:
        tokens = sum(len(passages.tokenize(f"{n}" + "<|im_end" * 6000)) for n in range(40))
        held = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert 4 * tokens > 6 * MIB and held < 4.5 * MIB
