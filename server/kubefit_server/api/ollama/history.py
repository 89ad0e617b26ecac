"""The `context` of `/api/generate`: a conversation as numbers, which the client passes back.

Ollama's context is the tokens of the last prompt and answer. This one holds the messages
themselves, as JSON with three bytes to a number. So the next prompt is what the chat template
makes of the whole conversation, exactly as in `/api/chat`, and any replica can go on with it.
"""

from typing import Literal

import msgspec

from kubefit_core.http.errors import invalid
from kubefit_server.json_shape import check_shape
from kubefit_server.prompt.messages import ChatMessage

_WIDTH = 3  # bytes; clients keep the numbers in signed and in unsigned 32-bit integers
_Messages = list[tuple[Literal["system", "user", "assistant"], str]]


def without_oldest(messages: list[ChatMessage], count: int) -> list[ChatMessage]:
    """Drops the oldest `count` messages, apart from system messages, which stay."""
    system = [message for message in messages if message.role == "system"]
    return system + [message for message in messages if message.role != "system"][count:]


def encode_context(messages: list[ChatMessage]) -> list[int]:
    data = msgspec.json.encode([(message.role, message.content) for message in messages])
    data += b" " * (-len(data) % _WIDTH)
    return [int.from_bytes(data[at : at + _WIDTH]) for at in range(0, len(data), _WIDTH)]


def decode_context(context: list[int]) -> list[ChatMessage]:
    if not context:
        return []
    try:
        data = b"".join([number.to_bytes(_WIDTH) for number in context])
        check_shape(data, len(data))
        return [ChatMessage(*message) for message in msgspec.json.decode(data, type=_Messages)]
    except (OverflowError, UnicodeDecodeError, msgspec.DecodeError):
        raise invalid(
            "`context` is not one that kubefit returned. Pass the last answer's `context` back "
            "whole, or leave it out to start a new conversation.",
            "context",
        ) from None
