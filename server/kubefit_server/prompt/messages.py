"""What the front and the prompt process say to each other."""

from typing import Any, Literal

from msgspec import Struct, field

from kubefit_core.child.wire import WireMessage


class ChatMessage(Struct):
    role: Literal["system", "user", "assistant", "tool"]
    content: str = ""
    reasoning: str = ""
    calls: list["EarlierCall"] = field(default_factory=list)
    call_id: str | None = None
    name: str | None = None


class EarlierCall(Struct):
    id: str | None
    name: str
    arguments: str | dict[str, Any]


class Tool(Struct):
    name: str
    description: str
    parameters: dict[str, Any]
    strict: bool = False


class Chat(WireMessage):
    messages: list[ChatMessage]
    tools: list[Tool] = field(default_factory=list)
    tool_choice: Literal["auto", "none", "required"] = "auto"
    only_tool: str | None = None
    parallel_calls: bool = True
    schema: dict[str, Any] | None = None
    variables: dict[str, Any] = field(default_factory=dict)
    """For the template, such as `enable_thinking`."""
    max_tokens: int | None = None
    continues: bool | None = None
    """Whether a final assistant message is the start of the answer. None leaves it to `prefill`."""
    drops_oldest: bool | None = None
    """Whether a chat that is too long loses its oldest exchanges. None leaves it to the spec."""
    cache_scope: bytes = b""


class Prompts(WireMessage):
    """Used as they are, so control tokens in them count."""

    prompts: list[str | list[int]]
    schema: dict[str, Any] | None = None
    cache_scope: bytes = b""


class EmbeddingInputs(WireMessage):
    """To embed."""

    inputs: list[str | list[int]]
    truncate: bool


class CheckJson(WireMessage):
    """Whether finished JSON meets its schema. If so, the reply is a `Prepared` with no tokens."""

    schema: dict[str, Any]
    text: str
    subject: str
    """What an error calls the text."""


PromptCommand = Chat | Prompts | EmbeddingInputs | CheckJson


class ModelDescription(WireMessage):
    """The first reply."""

    vocabulary: int
    template: str | None
    calls_tools: bool
    reasons: bool


class Prepared(WireMessage):
    tokens: list[bytes]
    grammar: str | None = None
    reasoning_format: str | None = None
    call_format: str | None = None
    thinking: bool = False
    """The prompt ends inside the model's reasoning."""
    dropped_messages: int = 0
    already_read: str = ""
    """If the prompt holds the start of the answer, what its reader must take as read."""
    repeats_space: bool = False
    """The client's text ends with a space that the prompt lacks, and the model writes again."""


class PromptFailed(WireMessage):
    status: int
    code: str
    message: str
    param: str | None
