"""A field that would change the answer is honoured or refused by name, at every endpoint."""

import json

import ollama
import pytest
from openai.types import CompletionCreateParams as TextParams
from openai.types.chat import CompletionCreateParams as ChatParams

from kubefit_core.http.errors import ApiError
from kubefit_core.spec import MAX_TOKENS
from kubefit_server.api.body import parse
from kubefit_server.api.ollama.bodies import (
    OllamaChatRequest,
    OllamaEmbedRequest,
    OllamaGenerateRequest,
    Options,
)
from kubefit_server.api.openai.bodies import (
    ChatCompletionRequest,
    CompletionRequest,
    EmbeddingRequest,
)
from kubefit_server.requests.served_model import cache_scope

MESSAGES = {"messages": [{"role": "user", "content": "1"}]}
LEAST = {
    ChatCompletionRequest: MESSAGES,
    OllamaChatRequest: MESSAGES,
    CompletionRequest: {"prompt": "1"},
    OllamaGenerateRequest: {"prompt": "1"},
    EmbeddingRequest: {"input": "1"},
    OllamaEmbedRequest: {"input": "1"},
}
CHATS = [ChatCompletionRequest, OllamaChatRequest]
GENERATING = [*CHATS, CompletionRequest, OllamaGenerateRequest]


def read(shape, **fields):
    return parse(shape, bytearray(json.dumps(LEAST[shape] | fields).encode()), 1000)


@pytest.mark.parametrize("shape", GENERATING)
@pytest.mark.parametrize(
    ("name", "changing", "neutral"),
    [
        ("allowed_token_ids", [100, 101], []),
        ("include_stop_str_in_output", True, False),
        ("prompt_logprobs", 0, None),
        ("skip_special_tokens", False, True),
        ("thinking_token_budget", 0, -1),
        ("reasoning_budget_tokens", 64, -1),
        ("t_max_predict_ms", 500, -1),
        ("grammar", 'root ::= "a"', ""),
        ("mirostat", 2, 0),
        ("shift", True, False),
    ],
)
def test_a_field_is_refused_unless_its_value_changes_nothing(shape, name, changing, neutral):
    assert read(shape, **{name: neutral}) == read(shape)
    for fields in ({name: changing}, {"options": {name: changing}}):
        with pytest.raises(ApiError, match=f"`{name}` is not supported"):
            read(shape, **fields)


@pytest.mark.parametrize(
    ("shape", "fields", "message"),
    [
        (ChatCompletionRequest, {"format": "json"}, "`format`.*`response_format`"),
        (OllamaChatRequest, {"response_format": {"type": "json_object"}}, "`format` beside"),
        (OllamaChatRequest, {"tool_choice": "required"}, "`tool_choice`"),
        (OllamaChatRequest, {"system": "Be brief."}, "`system`.*send a message"),
        (CompletionRequest, {"add_special_tokens": False}, "`add_special_tokens`"),
        (ChatCompletionRequest, {"reasoning": {"max_tokens": 9}}, "`max_tokens`.*`reasoning`"),
        (ChatCompletionRequest, {"tools": [{"name": "a", "parameters": {"a": 1}}]}, "in `function"),
        (EmbeddingRequest, {"embed_dtype": "float16"}, "`embed_dtype`"),
        (OllamaEmbedRequest, {"use_activation": False}, "`use_activation`"),
    ],
)
def test_a_field_that_this_endpoint_lacks_is_refused(shape, fields, message):
    with pytest.raises(ApiError, match=message):
        read(shape, **fields)


@pytest.mark.parametrize("shape", CHATS)
@pytest.mark.parametrize("limit", ["max_tokens", "num_predict", "n_predict"])
def test_sampling_settings_count_in_either_place_and_under_each_name(shape, limit):
    settings = {"temperature": 0.25, limit: 7, "stop": ["."]}
    for fields in (settings, {"options": settings}):
        asked = read(shape, **fields).to_request()
        assert (asked.sampling["temperature"], asked.max_tokens, asked.stop) == (0.25, 7, ["."])
    assert read(shape, **{limit: -1}).to_request().max_tokens == MAX_TOKENS


@pytest.mark.parametrize("shape", [OllamaChatRequest, OllamaGenerateRequest])
@pytest.mark.parametrize(
    "field", [{"reasoning_effort": "low"}, {"think": False}, {"format": "json"}]
)
def test_a_field_among_ollamas_options_counts(shape, field):
    assert read(shape, options=field) == read(shape, options=field, **field) == read(shape, **field)
    assert read(shape, options=field, **dict.fromkeys(field)) == read(shape, **field) != read(shape)


def test_raw_changes_nothing_in_ollamas_chat():
    assert read(OllamaChatRequest, raw=True) == read(OllamaChatRequest)


@pytest.mark.parametrize("shape", GENERATING)
def test_a_cache_salt_is_read_from_either_place(shape):
    for fields in ({"cache_salt": "a"}, {"options": {"cache_salt": "a"}}):
        body = read(shape, **fields)
        assert getattr(body, "options", body).cache_salt == "a"


def test_no_salt_makes_one_caller_pass_for_another():
    pairs = [(b"ab", ""), (b"a", "b"), (b"", "ab"), (b"a", ""), (b"", "")]
    assert len({cache_scope(*pair) for pair in pairs}) == len(pairs)


def test_every_field_of_the_official_clients_is_accounted_for():
    # These concern billing, logs and speed, or tune a feature that is refused.
    openai_harmless = {"user", "metadata", "store", "service_tier", "safety_identifier"}
    openai_harmless |= {f"prompt_cache_{each}" for each in ("key", "options", "retention")}
    openai_harmless |= {"prediction"}
    for params, shape in ((ChatParams, ChatCompletionRequest), (TextParams, CompletionRequest)):
        names = {name for variant in params.__args__ for name in variant.__annotations__}
        assert names - shape.declared() - shape.refused.keys() <= openai_harmless
    sizing = {"numa", "num_batch", "num_gpu", "main_gpu", "low_vram", "f16_kv", "num_thread"}
    sizing |= {"logits_all", "vocab_only", "use_mmap", "use_mlock", "embedding_only", "num_keep"}
    dropped_by_ollama = {"mirostat_tau", "mirostat_eta", "penalize_newline"}
    others = ollama.Options.model_fields.keys() - Options.declared() - Options.refused.keys()
    assert others <= sizing | dropped_by_ollama


@pytest.mark.parametrize("shape", CHATS)
def test_thinking_switches_that_disagree_are_refused(shape):
    with pytest.raises(ApiError, match="`reasoning_effort` turns thinking on, and `think`"):
        read(shape, reasoning_effort="high", think=False).to_request()


@pytest.mark.slow
@pytest.mark.parametrize(
    "switch",
    [
        {"reasoning_effort": "none"},
        {"reasoning": {"effort": "none"}},
        {"reasoning": {"enabled": False}},
        {"think": False},
        {"enable_thinking": False},
        {"thinking": {"type": "disabled"}},
        {"chat_template_kwargs": {"enable_thinking": False}},
    ],
    ids=str,
)
def test_each_spelling_of_the_thinking_switch_reaches_the_template(script, switch):
    def prompt_tokens(fields):
        body = MESSAGES | {"stream": False} | fields
        usage = script.http.post("/v1/chat/completions", json=body).json()["usage"]
        count = script.http.post("/api/chat", json=body).json()["prompt_eval_count"]
        assert usage["prompt_tokens"] == count
        return count

    assert prompt_tokens(switch) == prompt_tokens({}) + len(["<think>", "</think>"])


@pytest.mark.slow
def test_ollamas_truncate_drops_the_oldest_messages(small):
    old = [{"role": "user", "content": "X" * 300}, {"role": "assistant", "content": "Y"}]
    body = {"messages": [*old, *MESSAGES["messages"]], "stream": False, "max_tokens": 1}
    assert small.http.post("/api/chat", json=body).status_code == 400
    answer = small.http.post("/api/chat", json=body | {"truncate": True}).json()
    assert answer["dropped_messages"] == 2
