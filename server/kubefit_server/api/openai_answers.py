"""An answer in OpenAI's shapes."""

import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi import Response
from msgspec import Raw, msgpack

from kubefit_core.http.protocols import OPENAI
from kubefit_server.api.responses import Stream, encode, json_response
from kubefit_server.requests.stream import Answer, Delta

_COMMENT = b":\n\n"
_DONE = b"data: [DONE]\n\n"


def _logprob(piece: bytes, logprob: float) -> dict[str, Any]:
    return {"token": piece.decode(errors="replace"), "logprob": logprob, "bytes": list(piece)}


def token_logprobs(packed: bytes) -> Raw:
    """Encoded a token at a time, since as objects they would take five times the memory."""
    chosen, *likeliest = (_logprob(*pair) for pair in msgpack.decode(packed))
    return Raw(encode(chosen | {"top_logprobs": likeliest}))


class TextAnswer:
    id_prefix, whole_object, chunk_object = "cmpl", "text_completion", "text_completion"

    def __init__(self, answer: Answer, name: str, *, stream: bool, include_usage: bool) -> None:
        self._answer = answer
        self._stream, self._include_usage = stream, include_usage
        self._offsets: dict[int, int] = {}
        self._head: dict[str, Any] = {
            "id": f"{self.id_prefix}-{answer.ticket.id}",
            "object": self.chunk_object if stream else self.whole_object,
            "created": int(time.time()),
            "model": name,
        }
        if answer.dropped_messages:
            self._head["dropped_messages"] = answer.dropped_messages

    async def __call__(self) -> Response:
        if self._stream:
            return Stream(self._events(), OPENAI.stream_type, OPENAI.error_event)
        choices = [self._choice(whole) for whole in await self._answer.whole()]
        return json_response(self._head | {"choices": choices, "usage": self._usage()})

    async def _events(self) -> AsyncIterator[bytes]:
        head = self._head | ({"usage": None} if self._include_usage else {})
        async for deltas in self._answer.stream():
            events = [OPENAI.event(head | {"choices": [self._choice(delta)]}) for delta in deltas]
            yield b"".join(events) or _COMMENT
        usage = {"choices": [], "usage": self._usage()}
        yield (OPENAI.event(head | usage) if self._include_usage else b"") + _DONE

    def _choice(self, delta: Delta) -> dict[str, Any]:
        choice = self._text(delta)
        choice["index"], choice["finish_reason"] = delta.index, delta.finish
        choice["logprobs"] = self._logprobs(delta) if delta.logprobs else None
        return choice

    def _text(self, delta: Delta) -> dict[str, Any]:
        return {"text": delta.content}

    def _logprobs(self, delta: Delta) -> dict[str, Any]:
        tokens, chosen, likeliest, offsets = [], [], [], []
        for packed in delta.logprobs:
            pairs = [(piece.decode(errors="replace"), p) for piece, p in msgpack.decode(packed)]
            tokens.append(pairs[0][0])
            chosen.append(pairs[0][1])
            likeliest.append(Raw(encode(dict(pairs[1:]))))
            offsets.append(self._offsets.get(delta.index, 0))
            self._offsets[delta.index] = offsets[-1] + len(tokens[-1])
        return {
            "tokens": tokens,
            "token_logprobs": chosen,
            "top_logprobs": likeliest,
            "text_offset": offsets,
        }

    def _usage(self) -> dict[str, Any]:
        ticket = self._answer.ticket
        return {
            "prompt_tokens": ticket.prompt_tokens,
            "completion_tokens": ticket.generated_tokens,
            "total_tokens": ticket.prompt_tokens + ticket.generated_tokens,
            "prompt_tokens_details": {"cached_tokens": ticket.cached_tokens},
        }


class ChatAnswer(TextAnswer):
    id_prefix, whole_object, chunk_object = "chatcmpl", "chat.completion", "chat.completion.chunk"

    _introduced: frozenset[int] = frozenset()

    def _text(self, delta: Delta) -> dict[str, Any]:
        message: dict[str, Any] = {}
        if delta.index not in self._introduced:
            self._introduced |= {delta.index}
            message = {"role": "assistant", "content": None if delta.calls else ""}
        if delta.content:
            message["content"] = delta.content
        if delta.reasoning:
            message["reasoning_content"] = delta.reasoning
        if delta.calls:
            message["tool_calls"] = [
                ({"index": call.index} if self._stream else {})
                | {"id": call.id, "type": "function"}
                | {"function": {"name": call.name, "arguments": call.arguments}}
                for call in delta.calls
            ]
        return {"delta" if self._stream else "message": message}

    def _logprobs(self, delta: Delta) -> dict[str, Any]:
        return {"content": [token_logprobs(each) for each in delta.logprobs]}
