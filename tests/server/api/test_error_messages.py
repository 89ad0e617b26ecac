"""An error names the real cause, and gives a next step that works."""

import json
import re
import shlex

import pytest
from hypothesis import given
from hypothesis import strategies as st

from dev.serving import Server
from kubefit_core.http.errors import ApiError
from kubefit_core.pod import PLAN_ENV
from kubefit_server.advice import ContextBounds
from kubefit_server.api.body import parse
from kubefit_server.api.openai.bodies import ChatCompletionRequest, CompletionRequest


def read(body, shape=CompletionRequest):
    data = body if isinstance(body, bytes) else json.dumps({"prompt": "Hi"} | body).encode()
    return parse(shape, bytearray(data), 1000)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"stop": list(map(str, range(33)))}, "^stop: .*at most 32 items, not 33"),
        ({"stop": "x" * 257}, "^stop: .*at most 256 characters"),
        ({"stop": ["a", "x" * 257]}, r"^stop\[1\]: .*at most 256 characters"),
        ({"stop": 5}, "^stop: .*string, or a valid (list|array)"),
        ({"max_tokens": 0}, "^max_tokens: .*greater than or equal to 1"),
        ({"prompt": [1, 2, 1 << 40]}, r"^prompt\[2\]: .*less than"),
        ({"prompt": [1, 2, "three"]}, r"^prompt\[2\]: .*integer"),
        ({"prompt": ["one", 2]}, r"^prompt\[1\]: .*string"),
        ({"response_format": "json"}, r"^response_format: Input should be an? (valid )?object\.$"),
        (b"", "is empty"),
        ('{"prompt": "café"}'.encode("latin-1"), "not UTF-8: byte 15 is 0xe9"),
        ('{"prompt": "Hi"}'.encode("utf-16"), "UTF-16"),
    ],
)
def test_a_body_is_refused_for_its_real_fault(body, message):
    with pytest.raises(ApiError, match=message):
        read(body)


def test_a_value_that_fits_no_branch_of_a_union_is_told_them_all():
    body = b'{"messages": [{"role": "user"}], "tool_choice": "any"}'
    with pytest.raises(ApiError, match=r"^tool_choice: .*'required', or an? (valid )?object"):
        read(body, ChatCompletionRequest)


@given(st.lists(st.sampled_from(["\ud83d", "\ude00", "😀", "\\", "ud83d", "ude00", "a"])))
def test_half_an_emoji_is_replaced_and_all_other_text_is_kept(pieces):
    text = "".join(pieces)
    expected = text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")
    assert read({"prompt": text}).prompt == expected


def test_advice_on_the_context_names_every_setting_that_must_change(monkeypatch):
    bounds = ContextBounds(trained=8192, cache_tokens=2048)
    assert bounds.advice(2048).endswith("with `--context 2048`.")
    assert bounds.advice(4096).endswith("with `--context 4096` and `--cache-tokens 4096`.")
    assert "--context" not in bounds.advice(8193)
    monkeypatch.setenv(PLAN_ENV, "{}")
    assert bounds.advice(4096).endswith("with `spec.context: 4096` and `spec.cacheTokens: 4096`.")


@pytest.mark.slow
def test_the_flags_that_an_error_advises_get_the_request_answered(dense):
    command = [dense, "--placement", "cpu", "--cpu", 1, "--context", 64, "--cache-tokens", 64]
    body = {"prompt": "X" * 100, "max_tokens": 1}
    with Server(*command) as server:
        error = server.ready().http.post("/v1/completions", json=body).json()["error"]["message"]
        pulled = server.http.post("/api/pull", json={"model": "qwen3:8b"}).json()["error"]
    assert pulled.endswith("\nkubefit serve ollama://qwen3:8b --name=qwen3:8b")
    flags = shlex.split(" ".join(re.findall("`(--.*?)`", error)))
    with Server(*command, *flags) as server:
        assert server.ready().http.post("/v1/completions", json=body).is_success
