from concurrent.futures import ThreadPoolExecutor

import numpy as np
import openai
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from dev import models, tiny
from kubefit_core.http.errors import ApiError
from kubefit_core.llama.vocabulary import Vocabulary
from kubefit_server.prompt.messages import EmbeddingInputs
from kubefit_server.prompt.preparing import Preparer
from tests.server.minilm import MiniLM

pytestmark = pytest.mark.slow

TEXTS = [
    "A cat sleeps.",
    "Kubernetes schedules pods onto nodes that have enough allocatable memory.",
    "Typing [SEP] here is only text",
    "The ferry leaves at 6:45, weather permitting. " * 25,
]


def embed(server, texts, **fields):
    data = server.openai.embeddings.create(model="test", input=texts, **fields).data
    assert [item.index for item in data] == list(range(len(data)))
    return np.array([item.embedding for item in data])


def test_embeddings_match_the_source_model(embedder):
    source = MiniLM(models.embedder_source())
    expected = np.array([source.embed(text) for text in TEXTS])
    for vectors in (
        embed(embedder, TEXTS),
        embed(embedder, TEXTS, encoding_format="float"),
        embed(embedder, [source.tokenize(text) for text in TEXTS]),
    ):
        assert (vectors * expected).sum(axis=1) == pytest.approx(1, abs=0.001)


def test_fewer_dimensions_are_normalized_again(embedder):
    start = embed(embedder, "A cat")[0, :64]
    assert embed(embedder, "A cat", dimensions=64)[0] == pytest.approx(
        start / np.linalg.norm(start), abs=1e-5
    )
    with pytest.raises(openai.BadRequestError, match="384"):
        embed(embedder, "A cat", dimensions=385)


def test_input_past_the_trained_length_is_refused_naming_the_item_and_the_limit(embedder):
    with pytest.raises(openai.BadRequestError, match=r"is 512 tokens.*input\[1\] has 2050"):
        embed(embedder, ["A cat", "cat " * 2048])


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ([], "empty"),
        ([[101, 102], []], r"input\[1\] is empty"),
        ([30522], "30521"),
        (["a"] * 2049, "2048"),
    ],
)
def test_unusable_input_is_refused(embedder, texts, message):
    with pytest.raises(openai.BadRequestError, match=message):
        embed(embedder, texts)


@pytest.mark.parametrize(
    ("ids", "why"),
    [
        pytest.param([15339, 1917], r"\[101, \.\.\., 102\]", id="OpenAI's for hello world"),
        pytest.param([15339, 99_999], "ids run to 30521", id="past the vocabulary"),
        pytest.param([101, 4937, 2015, 102], "splits the text", id="cats, which is one token"),
    ],
)
def test_another_tokenizers_ids_are_refused_naming_langchains_setting(embedder, ids, why):
    with pytest.raises(openai.BadRequestError, match=f"{why}.*check_embedding_ctx_length=False"):
        embed(embedder, [ids])


def test_ids_are_truncated_as_text_is(embedder):
    ids = MiniLM(models.embedder_source()).tokenize("cat")
    long = [ids[0], *ids[1:-1] * 600, ids[-1]]
    cut = embed(embedder, [long], extra_body={"truncate": True})
    assert cut == pytest.approx(embed(embedder, "cat " * 510))


def test_a_tokenizer_that_adds_no_tokens_knows_its_own_ids_by_how_they_are_split():
    vocabulary = Vocabulary.open(models.chat())
    preparer = Preparer(vocabulary, None, 512, None)

    @given(st.text(min_size=1) | st.text("ab \n'1.é😀", min_size=1), st.integers(1, 30))
    def own_ids_pass_even_if_cut_short(text, length):
        whole = vocabulary.tokenize(f"A{text}")
        # This vocabulary lacks some rare bytes, and leaves them out.
        assume(b"".join(map(vocabulary.piece, whole)) == f"A{text}".encode())
        ids = whole[:length]
        assert preparer.prepare(EmbeddingInputs([ids.tolist()], False)).tokens == [ids.tobytes()]

    own_ids_pass_even_if_cut_short()
    foreign = MiniLM(models.embedder_source()).tokenize(" ".join(TEXTS[:3]))[1:-1]
    with pytest.raises(ApiError, match="splits the text"):
        preparer.prepare(EmbeddingInputs([foreign], False))


def test_concurrent_inputs_are_pooled_apart_whatever_their_neighbours_send(embedder):
    texts = [f"Text {'very ' * (number % 7)}number {number}" for number in range(100)]

    def post(text):
        return embedder.http.post("/v1/embeddings", json={"input": text})

    mixed = [each for text in texts for each in (text, [99_999])]
    with ThreadPoolExecutor(16) as clients:
        responses = list(clients.map(post, mixed))
    assert {response.status_code for response in responses[1::2]} == {400}
    singly = np.array([response.json()["data"][0]["embedding"] for response in responses[::2]])
    assert (singly * embed(embedder, texts)).sum(axis=1) == pytest.approx(1, abs=1e-4)


@pytest.mark.parametrize("family", ["dense", "recurrent"])
def test_a_decoder_embeds_input_of_one_token_or_of_several_steps(serve, tmp_path, family):
    server = serve(tiny.make(family, tmp_path), task="embed", context=2048).ready()
    texts = ["A", "AB", "X" + "LONG " * 300, "Y" + "LONG " * 300, ""]
    together = embed(server, texts[:4])
    alone = np.concatenate([embed(server, text) for text in texts[:4]])
    assert together == pytest.approx(alone, abs=0.01)
    assert together[2].tolist() != together[3].tolist()
    with pytest.raises(openai.BadRequestError, match=r"input\[4\] is empty"):
        embed(server, texts)


def test_each_model_says_which_task_is_not_its_own(embedder, small):
    assert "only embeds" in embedder.complete("Hi").json()["error"]["message"]
    with pytest.raises(openai.BadRequestError, match="task: embed"):
        embed(small, "Hi")


def test_an_error_counts_the_inputs_of_earlier_parts(serve, tmp_path):
    server = serve(tiny.make("encoder", tmp_path)).ready()
    refusal = server.http.post("/v1/embeddings", json={"input": [*["a"] * 100, [1 << 30]]})
    assert "input[100]" in refusal.json()["error"]["message"]
