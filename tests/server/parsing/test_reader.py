"""Raw output to content, reasoning and calls, however it is cut into tokens."""

# ruff: noqa: RUF001

import itertools
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefit_server.engine.messages import Token
from kubefit_server.parsing.choice import ChoiceParser
from kubefit_server.parsing.formats import CALL_FORMATS, REASONING_FORMATS
from kubefit_server.parsing.reader import reader_for

SCHEMAS = {"f": {"properties": {"city": {"type": "string"}, "zip": {"type": ["string", "null"]}}}}
SCHEMAS["f"]["properties"]["python"] = {"allOf": [{"$ref": "#/$defs/Version"}]}
SCHEMAS["f"]["$defs"] = {"Version": {"enum": ["3.10"]}}
PARIS, DAYS = ("f", {"city": "Paris"}), ("g", {"days": [1, 2]})


def read(text, size=1, reasoning=None, calls=None, thinking=False, stops=()):
    reader = reader_for(
        REASONING_FORMATS.get(reasoning), CALL_FORMATS.get(calls), SCHEMAS, thinking
    )
    choice, data, parts = ChoiceParser(reader, stops), text.encode(), []
    pieces = [Token(0, 0, data[at : at + size], False) for at in range(0, len(data), size)]
    for token in [*pieces, Token(0, 0, b"</s>", True, finish="stop")]:
        parts += [] if choice.finish else choice.feed(token)
    return (
        "".join(part.text for part in parts if part.kind == "reasoning"),
        "".join(part.text for part in parts if part.kind == "content"),
        [(part.name, json.loads(part.text)) for part in parts if part.kind == "call"],
    )


OUTPUTS = [
    (
        "think",
        "qwen",
        "<think>\nHm.\n</think>\n\nSure.\n<tool_call>\n"
        '{"name": "f", "arguments": {"city": "Paris"}}'
        '\n</tool_call>\n<tool_call>\n{"arguments": {"days": [1, 2]}, "name": "g"}\n</tool_call>\n',
        ("Hm.", "Sure.", [PARIS, DAYS]),
    ),
    (
        None,
        "qwen-markup",
        "<tool_call>\n<function=f>\n<parameter=city>\n1984\n</parameter>\n<parameter=zip>\nNone\n"
        "</parameter>\n<parameter=days>\n[1]\n</parameter>\n</function>\n</tool_call>",
        ("", "", [("f", {"city": "1984", "zip": None, "days": [1]})]),
    ),
    (
        None,
        "qwen-markup",
        "<tool_call><function=f><parameter=city><function>x</function></parameter>\n<b/></parameter>"
        "<parameter=python>3.10</parameter></function></tool_call>",
        ("", "", [("f", {"city": "<function>x</function></parameter>\n<b/>", "python": "3.10"})]),
    ),
    (None, "llama", '{"name": "f", "parameters": {"city": "Paris"}}', ("", "", [PARIS])),
    (None, "llama", '{"name": "Ann", "age": 3}', ("", '{"name": "Ann", "age": 3}', [])),
    (
        None,
        "mistral-list",
        '[TOOL_CALLS] [{"name": "f", "arguments": {"city": "Paris"}, "id": "abcdefghi"}, '
        '{"name": "g", "arguments": {"days": [1, 2]}}]',
        ("", "", [PARIS, DAYS]),
    ),
    (
        "mistral",
        "mistral",
        '[THINK]Hm.[/THINK][TOOL_CALLS]f[CALL_ID]abcdefghi[ARGS]{"city": "Paris"}'
        '[TOOL_CALLS]g[ARGS]{"days": [1, 2]}',
        ("Hm.", "", [PARIS, DAYS]),
    ),
    (
        "think",
        "deepseek-fenced",
        "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>f\n```json\n"
        '{"city": "Paris"}\n```<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>g<｜tool▁sep｜>'
        '{"days": [1, 2]}<｜tool▁call▁end｜><｜tool▁calls▁end｜>',
        ("", "", [PARIS, DAYS]),
    ),
    (
        "think",
        "deepseek-functions",
        'Sure.\n\n<｜DSML｜function_calls>\n<｜DSML｜invoke name="f">\n'
        '<｜DSML｜parameter name="city" '
        'string="true">Paris</｜DSML｜parameter>\n</｜DSML｜invoke>\n<｜DSML｜invoke name="g">\n'
        '<｜DSML｜parameter name="days" string="false">[1, 2]</｜DSML｜parameter>\n'
        "</｜DSML｜invoke>\n</｜DSML｜function_calls>",
        ("", "Sure.", [PARIS, DAYS]),
    ),
    (
        "gemma",
        "gemma",
        '<|channel>thought\nHm.\n<channel|><|tool_call>call:f{city:<|"|>a, b: "c"<|"|>,'
        "at:{x:1.5,on:true}}<tool_call|><|tool_call>call:g{days:[1,2]}<tool_call|>",
        ("Hm.", "", [("f", {"city": 'a, b: "c"', "at": {"x": 1.5, "on": True}}), DAYS]),
    ),
    (
        "harmony",
        "harmony",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>"
        "Sure.<|end|><|start|>assistant to=functions.f<|channel|>commentary json<|message|>"
        '{"city": "Paris"}',
        ("Hm.", "Sure.", [PARIS]),
    ),
    (
        "harmony",
        None,
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Hi",
        ("Hm.", "Hi", []),
    ),
    (
        None,
        "qwen",
        '<tool_call>{"name": "f", "arguments": {"city": "</tool_call>"}}</tool_call>',
        ("", "", [("f", {"city": "</tool_call>"})]),
    ),
    (
        None,
        "qwen",
        'So <tool_call>{"name": "f", "arg',
        ("", 'So <tool_call>{"name": "f", "arg', []),
    ),
    ("think", None, "Write <think> to think.", ("", "Write <think> to think.", [])),
    ("think", None, "<think>Cut short </thi", ("Cut short </thi", "", [])),
]


@pytest.mark.parametrize(("reasoning", "calls", "text", "expected"), OUTPUTS)
def test_what_each_family_writes_is_read(reasoning, calls, text, expected):
    for size in (1, 2, 5, 1000):
        assert read(text, size, reasoning, calls) == expected


def test_a_prompt_may_open_the_reasoning():
    assert read("Hm.\n</think>\n\nHi", reasoning="think", thinking=True) == ("Hm.", "Hi", [])


values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


@given(st.sampled_from(sorted(CALL_FORMATS)), st.dictionaries(st.text(), values, max_size=3))
def test_a_call_as_a_grammar_spells_it_reads_back(name, arguments):
    text = CALL_FORMATS[name].spell("f", json.dumps(arguments, ensure_ascii=False))
    reasoning = name if name == "harmony" else None
    assert read(text, 3, reasoning, name) == ("", "", [("f", arguments)])


@given(st.text(), st.integers(1, 6), st.sampled_from([None, "qwen", "gemma", "llama"]))
def test_plain_text_passes_unchanged(text, size, calls):
    assert read(f"a{text}", size, "think", calls) == ("", f"a{text}", [])


@given(st.text("abé", max_size=30), st.lists(st.text("abé", min_size=1, max_size=4), max_size=3))
def test_an_answer_ends_before_the_first_stop_string_to_appear(text, stops):
    expected = text
    for seen in itertools.accumulate(text):
        if found := [seen.index(stop) for stop in stops if stop in seen]:
            expected = seen[: min(found)]
            break
    assert read(text, stops=stops)[1] == expected


markers = [word for *_, text, _ in OUTPUTS for word in text.replace("<", " <").split()]


@given(st.sampled_from(OUTPUTS), st.lists(st.sampled_from(markers)), st.integers(2, 9))
def test_garbled_output_reads_the_same_however_it_is_cut(output, words, size):
    reasoning, calls, *_ = output
    assert read("".join(words), size, reasoning, calls) == read("".join(words), 1, reasoning, calls)


def test_a_control_token_is_hidden_unless_it_is_a_stop_string():
    for stops, expected in (([], "ab"), (["<|user|>"], "a")):
        choice, text = ChoiceParser(reader_for(None, None, {}, False), stops), ""
        for piece in (b"a", b"<|user|>", b"b"):
            if not choice.finish:
                text += "".join(p.text for p in choice.feed(Token(0, 0, piece, len(piece) > 1)))
        assert text == expected
