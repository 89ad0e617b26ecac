"""The little that is read from a body: its model, and what tells its conversation from others.

Everything else is skipped without being built, and is the server's to check.
"""

import codecs
import hashlib
from typing import NamedTuple

import msgspec
from msgspec import Raw, Struct

from kubefit_core.http.errors import invalid

_SAMPLE_BYTES = 4096  # from each end of a long text
_SHORTEST_PREFIX = 256
_NOTHING = (b"", b"null", b'""')


class Asked(NamedTuple):
    model: str | None
    conversation: bytes | None = None
    """The same for all of its turns, and another under each `cache_salt`."""
    unloads: bool = False
    """Whether it is Ollama's way to unload a model: no input, and `keep_alive` of 0."""


class _Message(Struct, gc=False):
    role: str | None = None
    content: Raw = Raw()


class _Opening(Struct, array_like=True, gc=False):
    """The first items of a list. The decoder skips the rest."""

    first: _Message | None = None
    second: _Message | None = None
    third: _Message | None = None
    fourth: _Message | None = None
    fifth: _Message | None = None
    sixth: _Message | None = None
    seventh: _Message | None = None
    eighth: _Message | None = None


class _Options(Struct, gc=False):
    cache_salt: Raw = Raw()
    """Ollama's own clients can send it only here."""


class _Named(Struct, gc=False):
    model: str | None = None
    name: Raw = Raw()


class _Body(_Named):
    messages: _Opening | None = None
    prompt: Raw = Raw()
    system: Raw = Raw()
    prompt_cache_key: Raw = Raw()
    cache_salt: Raw = Raw()
    options: _Options | None = None
    keep_alive: float | str | None = None


_named, _body = msgspec.json.Decoder(_Named), msgspec.json.Decoder(_Body)


def _digest(*texts: Raw | memoryview) -> bytes:
    digest = hashlib.blake2b(digest_size=8)
    for text in texts:
        digest.update(b"%d:" % len(text))
        digest.update(memoryview(text)[:_SAMPLE_BYTES])
        digest.update(memoryview(text)[-_SAMPLE_BYTES:])
    return digest.digest()


def _given(value: Raw) -> bool:
    return memoryview(value) not in _NOTHING


def _conversation(body: _Body) -> bytes | None:
    if _given(body.prompt_cache_key):
        return _digest(body.prompt_cache_key)
    if body.messages and body.messages.first:
        # All of the first request. Many conversations share its beginning: a system prompt, a
        # greeting, or what an agent says about its workspace in the user's name.
        opening, asked = [], False
        for message in filter(None, msgspec.structs.astuple(body.messages)):
            if asked and message.role == "assistant":
                break
            opening.append(message.content)
            asked |= message.role == "user"
        return _digest(*opening)
    if _given(body.prompt):
        # Plain text has no turns. A prefix that grows in steps outgrows any shared preamble, at
        # the price of a move whenever the text has quadrupled.
        text, length = memoryview(body.prompt)[:-1], _SHORTEST_PREFIX
        while length * 4 <= len(text):
            length *= 4
        return _digest(body.system, text[:length])
    return None


def _is_zero(duration: float | str | None) -> bool:
    return duration in (0, "0", "0s", "0m", "0h")


def _decode(text: memoryview) -> _Body:
    try:
        return _body.decode(text)
    except msgspec.ValidationError:  # the server will say what is wrong with it
        named = _named.decode(text)
        return _Body(named.model, named.name)


def read(data: bytearray, endpoint: str) -> Asked:
    text = memoryview(data)[len(codecs.BOM_UTF8) if data.startswith(codecs.BOM_UTF8) else 0 :]
    ollama = endpoint.startswith("/api/")
    try:
        try:
            body = _decode(text)
        except msgspec.DecodeError:
            # The server takes half of a surrogate pair, as in text cut inside an emoji, and msgspec
            # does not. So read a copy that has other characters in the surrogates' place.
            copy = bytes(text).replace(rb"\ud", rb"\u0").replace(rb"\uD", rb"\u0")
            body = _decode(memoryview(copy))
        model = body.model
        if not model and ollama and _given(body.name):  # `ollama run` sends an empty `model` too
            model = msgspec.json.decode(body.name, type=str)
    except (ValueError, RecursionError) as error:
        raise invalid(f"The body must be a JSON object that names a model: {error}.") from None
    if "embed" in endpoint:
        return Asked(model)
    conversation = _conversation(body)
    salt = body.options.cache_salt if body.options else Raw()
    if not _given(salt):
        salt = body.cache_salt
    if conversation and _given(salt):
        conversation += _digest(salt)
    generates = endpoint in ("/api/chat", "/api/generate")
    return Asked(model, conversation, generates and not conversation and _is_zero(body.keep_alive))
