"""The OpenAI protocol through the official client."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

pytestmark = pytest.mark.slow

FRANCE = [{"role": "user", "content": "What is the capital of France?"}]
CITY = {
    "type": "object",
    "properties": {"city": {"type": "string", "maxLength": 20}},
    "required": ["city"],
    "additionalProperties": False,
}
WEATHER = [{"type": "function", "function": {"name": "weather", "parameters": CITY}}]


def ask(server, messages, **fields):
    """The answer, once it is seen to be the same streamed as not."""
    if isinstance(messages, str):
        messages = [{"role": "user", "content": messages}]
    fields = {"model": "test", "messages": messages, "temperature": 0, "max_tokens": 40} | fields
    client = server.openai.chat.completions
    whole = client.create(**fields)
    chunks = list(client.create(**fields, stream=True, stream_options={"include_usage": True}))
    for choice in whole.choices:
        own = [c for chunk in chunks for c in chunk.choices if c.index == choice.index]
        assert own[0].delta.role == "assistant"
        assert "".join(c.delta.content or "" for c in own) == (choice.message.content or "")
        assert [c.finish_reason for c in own] == [None] * (len(own) - 1) + [choice.finish_reason]
    assert chunks[-1].usage.total_tokens == whole.usage.total_tokens
    return whole, chunks


def test_a_real_model_answers_and_the_second_asking_is_cached(chat):
    whole, chunks = ask(chat, FRANCE, max_completion_tokens=8)
    assert whole.choices[0].message.content.startswith("The capital of France is Paris")
    usage = chunks[-1].usage
    assert usage.completion_tokens == 8
    assert usage.prompt_tokens_details.cached_tokens == usage.prompt_tokens - 1


def test_content_parts_and_the_developer_role_read_as_text_and_system(chat):
    def answer(role, content):
        messages = [{"role": role, "content": content}, *FRANCE]
        return ask(chat, messages, max_tokens=6)[0]

    plain, parts = (
        answer("system", "Shout."),
        answer("developer", [{"type": "text", "text": "Shout."}]),
    )
    assert parts.usage.prompt_tokens_details.cached_tokens == plain.usage.prompt_tokens - 1


def test_a_seed_repeats_its_answers_and_each_of_n_differs(small):
    def texts(seed):
        whole, _ = ask(small, "Hi", temperature=1, seed=seed, n=3)
        return [choice.message.content for choice in whole.choices]

    assert texts(5) == texts(5) != texts(50)
    assert len(set(texts(5))) == 3


def test_json_mode_and_a_schema_bind_a_real_model(chat):
    schema = {"type": "json_schema", "json_schema": {"name": "city", "schema": CITY}}
    (choice,) = ask(chat, FRANCE, response_format=schema)[0].choices
    assert (choice.finish_reason, list(json.loads(choice.message.content))) == ("stop", ["city"])
    free, _ = ask(chat, FRANCE, response_format={"type": "json_object"}, max_tokens=4)
    assert free.choices[0].message.content.startswith("{")


def test_logprobs_describe_each_token(chat):
    (choice,) = ask(chat, FRANCE, logprobs=True, top_logprobs=3, max_tokens=5)[0].choices
    assert "".join(each.token for each in choice.logprobs.content) == choice.message.content
    for each in choice.logprobs.content:
        best, second, _ = each.top_logprobs
        assert (each.token, each.logprob) == (best.token, best.logprob)
        assert 0 >= best.logprob >= second.logprob


def test_completions_take_texts_or_tokens_and_biases(small):
    create = small.openai.completions.create
    fields = {"model": "other:7b", "temperature": 0, "max_tokens": 6}
    both = create(prompt=["AB", "CD"], logprobs=1, **fields)
    assert create(prompt=[67, 68], **fields).choices[0].text == both.choices[1].text
    assert both.usage.prompt_tokens == 4
    assert "".join(both.choices[0].logprobs.tokens) == both.choices[0].text
    assert create(prompt="AB", logit_bias={"33": 100}, **fields).choices[0].text == "!!!!!!"


@pytest.mark.parametrize(
    ("cue", "stop", "content"),
    [
        pytest.param("1", "STOP", "Hello world. ", id="a stop string spans tokens"),
        pytest.param("2", "STOP", "A STORE STONE ST", id="text begins like a stop string"),
        pytest.param("3", None, "café 😀!", id="a character spans tokens"),
    ],
)
def test_text_is_delivered_exactly_once(script, cue, stop, content):
    (choice,) = ask(script, cue, stop=stop)[0].choices
    assert (choice.message.content, choice.finish_reason) == (content, "stop")


def test_reasoning_is_kept_apart(script):
    message = ask(script, "4", stop="look")[0].choices[0].message
    assert (message.reasoning_content, message.content) == ("I should look.", "It is sunny.")


def test_two_calls_have_their_own_indices_and_ids(script):
    whole, chunks = ask(script, "5", tools=WEATHER)
    (choice,) = whole.choices
    assert (choice.message.content, choice.finish_reason) == ("Checking.", "tool_calls")
    streamed = [call for c in chunks[:-1] for call in c.choices[0].delta.tool_calls or ()]
    assert [call.index for call in streamed] == [0, 1]
    for calls in (streamed, choice.message.tool_calls):
        assert [json.loads(call.function.arguments)["city"] for call in calls] == ["Paris", "Rome"]
        assert len({call.id for call in calls}) == 2


def test_tool_choice_forces_or_forbids_a_call(script):
    parameters = CITY | {"properties": {"city": {"const": "Oslo"}}}
    tools = [*WEATHER, {"type": "function", "function": {"name": "go", "parameters": parameters}}]
    named = {"type": "function", "function": {"name": "go"}}
    forced = ask(script, "1", tools=tools, tool_choice=named, max_tokens=1000)[0].choices[0]
    (call,) = forced.message.tool_calls
    assert (call.function.name, call.function.arguments) == ("go", '{"city":"Oslo"}')
    assert not ask(script, "5", tools=tools, tool_choice="none")[0].choices[0].message.tool_calls


@pytest.mark.parametrize("arguments", ['{"city": "Paris"}', '{"city": "Par', ""])
def test_an_earlier_call_may_have_null_content_and_broken_arguments(script, arguments):
    call = {"id": "1", "type": "function", "function": {"name": "weather", "arguments": arguments}}
    messages = [
        *FRANCE,
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "1", "content": "3"},
    ]
    assert ask(script, messages, tools=WEATHER)[0].choices[0].message.content == "café 😀!"


def test_models_are_listed_with_their_context_and_others_are_not_found(small):
    listed = [(model.id, model.context_length) for model in small.openai.models.list()]
    assert listed == [("test", 256), ("other:7b", 256)]
    assert small.openai.models.retrieve("Test:latest").owned_by == "kubefit"
    with pytest.raises(openai.NotFoundError, match="Use test or other:7b"):
        ask(small, "Hi", model="gpt-4o")


def test_the_specs_defaults_template_and_overflow_apply(serve, dense):
    template = "{% for m in messages %}{{ m.content }}{% endfor %}"
    defaults = {"temperature": 0, "maxTokens": 5}
    server = serve(
        dense, context=64, chat_template=template, defaults=defaults, overflow="dropOldest"
    ).ready()
    roles = ["system", "user", "assistant", "user"]
    messages = [
        {"role": r, "content": c} for r, c in zip(roles, ["S", "X" * 60, "Y", "Z"], strict=True)
    ]
    answer = server.openai.chat.completions.create(model="test", messages=messages)
    assert (answer.dropped_messages, answer.usage.prompt_tokens) == (2, 2)
    assert answer.choices[0].message.content == server.text("SZ", max_tokens=5, ignore_eos=False)


def test_many_unstreamed_answers_with_logprobs_all_arrive(small):
    def count(prompt):
        (choice,) = small.complete(prompt, logprobs=20).json()["choices"]
        return len(choice["logprobs"]["top_logprobs"])

    with ThreadPoolExecutor(16) as clients:
        assert set(clients.map(count, "ABCDEFGHIJKLMNOP")) == {255}
