"""The Ollama protocol through the official client, and as `curl -d` sends it."""

import json

import numpy as np
import ollama
import pytest
import yaml

from kubefit_core.spec import ModelSpec

pytestmark = pytest.mark.slow

GREEDY = {"temperature": 0, "num_predict": 8}


def saying(text):
    return [{"role": "user", "content": text}]


def test_chat_and_generate_agree_streamed_or_not(chat):
    question = "What is the capital of France?"
    whole = chat.ollama.chat("test:latest", saying(question), options=GREEDY, keep_alive="5m")
    assert "Paris" in whole.message.content
    assert (whole.done, whole.done_reason, whole.eval_count) == (True, "length", 8)
    *parts, last = chat.ollama.generate("test", question, options=GREEDY, stream=True)
    assert "".join(part.response for part in parts) == whole.message.content
    assert (last.done, last.response, last.prompt_eval_count) == (True, "", whole.prompt_eval_count)


def test_format_takes_a_schema(chat):
    schema = {"type": "array", "items": {"type": "boolean"}, "minItems": 2, "maxItems": 2}
    answer = chat.ollama.generate("test", "Is it?", format=schema, options={"temperature": 0})
    assert list(map(type, json.loads(answer.response))) == [bool, bool]


def test_tools_and_thinking(script):
    def weather(city: str):
        """The weather in a city."""

    called = script.ollama.chat("test", saying("5"), tools=[weather]).message
    assert [call.function.arguments["city"] for call in called.tool_calls] == ["Paris", "Rome"]
    results = [{"role": "tool", "tool_name": "weather", "content": text} for text in ("Rain", "4")]
    answer = script.ollama.chat(
        "test", [*saying("5"), called, *results], tools=[weather], think=True
    )
    assert (answer.message.thinking, answer.message.content) == ("I should look.", "It is sunny.")
    on, off = (script.ollama.chat("test", saying("1"), think=think) for think in (True, False))
    assert off.prompt_eval_count == on.prompt_eval_count + 2
    assert script.ollama.show("test").capabilities == ["completion", "tools", "thinking"]


def test_curl_needs_no_content_type(small):
    body = json.dumps({"model": "test", "prompt": "AB", "raw": True, "options": GREEDY})
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    lines = small.http.post("/api/generate", content=f"\ufeff{body}\r\n", headers=form).iter_lines()
    assert "".join(json.loads(line)["response"] for line in lines) == small.text("AB", max_tokens=8)
    assert small.http.head("/").is_success
    assert small.http.get("/api/version").json()["version"].count(".") == 2


def test_an_empty_request_is_how_clients_load_a_model(small):
    assert small.ollama.generate("test").done_reason == "load"
    assert small.ollama.chat("test").done_reason == "load"


def test_the_model_is_described(small):
    assert [model.model for model in small.ollama.list().models] == ["test:latest", "other:7b"]
    assert small.ollama.ps().models[0].context_length == 256
    shown = small.ollama.show("other:7b")
    assert (shown.details.family, shown.modelinfo["llama.context_length"]) == ("llama", 256)
    assert small.http.post("/api/show", json={"model": "", "name": "wrong"}).status_code == 404


def test_options_never_resize_the_model(small):
    engine = small.child("engine")
    options = GREEDY | {"num_ctx": 128, "num_gpu": 99, "num_batch": 8}
    assert small.ollama.generate("test", "Hi", options=options).eval_count == 8
    assert small.child("engine") == engine
    with pytest.raises(ollama.ResponseError, match=r"512.* 256.*spec\.context: 512"):
        small.ollama.generate("test", "Hi", options={"num_ctx": 512})
    with pytest.raises(ollama.ResponseError, match=r"trained for \d+ tokens, so no setting gives"):
        small.ollama.generate("test", "Hi", options={"num_ctx": 1 << 20})


def test_pulling_the_served_model_succeeds(small):
    assert small.ollama.pull("test:latest").status == "success"
    assert [part.status for part in small.ollama.pull("other:7b", stream=True)] == ["success"]


@pytest.mark.parametrize(
    ("name", "source"),
    [("hf.co/Qwen/Qwen3-8B:Q4_K_M", "hf://Qwen/Qwen3-8B:Q4_K_M"), ("qwen3", "ollama://qwen3")],
)
def test_pulling_another_model_is_refused_with_a_manifest(small, name, source):
    with pytest.raises(ollama.ResponseError) as refusal:
        small.ollama.pull(name)
    manifest = yaml.safe_load(refusal.value.error.partition("\n")[2])
    assert ModelSpec(**manifest["spec"]).model == source


def test_embeddings_old_and_new(embedder):
    (unit,) = embedder.ollama.embed("test", "A cat").embeddings
    raw = embedder.ollama.embeddings("test", "A cat").embedding
    assert raw / np.linalg.norm(raw) == pytest.approx(unit, abs=1e-5)
    assert embedder.ollama.embed("test", []).embeddings == []


def test_truncation_is_the_default_and_keeps_the_closing_token(embedder):
    cut = embedder.ollama.embed("test", "cat " * 100_000)
    exact = embedder.ollama.embed("test", "cat " * 510, truncate=False)
    assert cut.prompt_eval_count == exact.prompt_eval_count == 512
    assert cut.embeddings == exact.embeddings
    with pytest.raises(ollama.ResponseError, match="513 tokens"):
        embedder.ollama.embed("test", "cat " * 511, truncate=False)
