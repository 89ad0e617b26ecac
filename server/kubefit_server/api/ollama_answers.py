"""An answer in Ollama's shapes."""

import time
from collections.abc import AsyncIterator
from datetime import UTC, datetime
from typing import Any

from fastapi import Response
from msgspec import Raw

from kubefit_core.http.protocols import OLLAMA
from kubefit_server.api.ollama_context import encode_context
from kubefit_server.api.openai_answers import token_logprobs
from kubefit_server.api.responses import Stream, encode, json_response
from kubefit_server.prompt.messages import ChatMessage
from kubefit_server.requests.stream import Answer, Delta


def nanoseconds(seconds: float) -> int:
    return int(seconds * 1e9)


class GenerateAnswer:
    def __init__(
        self,
        answer: Answer | None,
        name: str,
        stream: bool,
        history: list[ChatMessage] | None = None,
    ) -> None:
        """With no answer, the request was Ollama's way of loading a model.

        With a `history`, the answer ends with a `context` that holds it and the answer's text.
        """
        self._answer, self._name, self._stream = answer, name, stream
        self._history = history

    async def __call__(self) -> Response:
        answer = self._answer
        if not answer:
            return json_response(self._chunk(Delta(0)) | {"done": True, "done_reason": "load"})
        if self._stream:
            lines = self._lines(answer)
            return Stream(lines, OLLAMA.stream_type, OLLAMA.error_event)
        (whole,) = await answer.whole()
        return json_response(
            self._chunk(whole) | _ending(answer, whole) | self._context(whole.content)
        )

    async def _lines(self, answer: Answer) -> AsyncIterator[bytes]:
        content = bytearray()
        async for deltas in answer.stream():
            if self._history:
                content += "".join(delta.content for delta in deltas).encode()
            # Clients take text only from lines that are not the last.
            chunks = [self._chunk(d) for d in deltas if d != Delta(0, finish=d.finish)]
            if deltas and deltas[-1].finish:
                ending = _ending(answer, deltas[-1]) | self._context(content.decode())
                chunks.append(self._chunk(Delta(0)) | ending)
            yield b"".join(map(OLLAMA.event, chunks or [self._chunk(Delta(0))]))

    def _context(self, content: str) -> dict[str, Any]:
        if not self._history:
            return {}
        context = encode_context([*self._history, ChatMessage("assistant", content)])
        return {"context": Raw(encode(context))}  # as objects it takes five times the memory

    def _chunk(self, delta: Delta) -> dict[str, Any]:
        chunk = {"model": self._name, "created_at": datetime.now(UTC), "done": False}
        chunk |= self._text(delta, {"thinking": delta.reasoning} if delta.reasoning else {})
        if delta.logprobs:
            chunk["logprobs"] = [token_logprobs(each) for each in delta.logprobs]
        return chunk

    def _text(self, delta: Delta, thinking: dict[str, Any]) -> dict[str, Any]:
        return {"response": delta.content} | thinking


class ChatAnswer(GenerateAnswer):
    def _text(self, delta: Delta, thinking: dict[str, Any]) -> dict[str, Any]:
        message = {"role": "assistant", "content": delta.content} | thinking
        if delta.calls:
            message["tool_calls"] = [
                {
                    "id": call.id,
                    "function": {
                        "index": call.index,
                        "name": call.name,
                        "arguments": Raw(call.arguments),
                    },
                }
                for call in delta.calls
            ]
        return {"message": message}


def _ending(answer: Answer, last: Delta) -> dict[str, Any]:
    now, ticket = time.monotonic(), answer.ticket
    first_token_at = ticket.first_token_at or now
    ending = {
        "done": True,
        "done_reason": "length" if last.finish == "length" else "stop",
        "total_duration": nanoseconds(now - ticket.arrived),
        "load_duration": 0,
        "prompt_eval_count": ticket.prompt_tokens,
        "prompt_eval_duration": nanoseconds(first_token_at - ticket.arrived),
        "eval_count": ticket.generated_tokens,
        "eval_duration": nanoseconds(now - first_token_at),
    }
    return ending | (
        {"dropped_messages": answer.dropped_messages} if answer.dropped_messages else {}
    )
