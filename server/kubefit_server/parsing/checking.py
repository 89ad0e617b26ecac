"""Decides which parts of an answer must meet a schema, and has the prompt process check them."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import msgpack

from kubefit_core.http.errors import ApiError
from kubefit_server.parsing.choice import ChoiceParser
from kubefit_server.prompt.messages import Chat, Prompts

Check = Callable[[dict[str, Any], str, str], Awaitable[None]]
"""Takes a schema, JSON text, and what to call the text. Raises if the text breaks the schema."""


def constrains_calls(chat: Chat) -> bool:
    """Whether a grammar binds the chat's tool calls. Otherwise they are the model's own."""
    if not chat.tools or chat.tool_choice == "none":
        return False
    return (
        chat.tool_choice == "required"
        or chat.schema is not None
        or not chat.parallel_calls
        or any(tool.strict for tool in chat.tools)
    )


class Checker:
    """For the choices of one request. It keeps the request's schemas, and none of its messages."""

    def __init__(self, prompt: Chat | Prompts, check: Check) -> None:
        self._check = check
        # Packed, since as objects it would take eight times the memory for as long as it waits.
        self._schema = None if prompt.schema is None else msgpack.encode(prompt.schema)
        self._tools: dict[str, dict[str, Any]] = {}
        self._needs_call = False
        if isinstance(prompt, Chat) and constrains_calls(prompt):
            self._tools = {tool.name: tool.parameters for tool in prompt.tools}
            self._needs_call = prompt.tool_choice == "required"

    @property
    def reads_content(self) -> bool:
        return self._schema is not None

    async def check_call(self, name: str, arguments: str) -> None:
        if name in self._tools:
            await self._check(self._tools[name], arguments, f"The model's call of {name}")

    async def check_ending(self, choice: ChoiceParser, content: bytearray) -> None:
        """An answer that ends with `length` says that it is unfinished, and passes as it is."""
        if choice.finish != "stop":
            return
        if self._needs_call:
            raise _violation("The model's answer cannot be read as a tool call. Ask again.")
        if self._schema is None:
            return
        try:
            await self._check(msgpack.decode(self._schema), content.decode(), "The model's answer")
        except ApiError as error:
            if choice.stopped_by is None or error.code != "schema_violation":
                raise
            raise _violation(
                f"The stop string {choice.stopped_by!r} cut the JSON short. Take it out of `stop`."
            ) from None


def _violation(message: str) -> ApiError:
    return ApiError(400, "schema_violation", message)
