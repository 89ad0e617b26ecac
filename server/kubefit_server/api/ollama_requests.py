"""Ollama's requests, and what each asks of the model. `keep_alive` is ignored: it stays loaded."""

from typing import Any, ClassVar, Literal, Self

from pydantic import AliasChoices, Field, model_validator

from kubefit_core.http.errors import invalid
from kubefit_server.advice import ContextBounds
from kubefit_server.api.body import Body
from kubefit_server.api.fields import (
    CacheSalt,
    ContinuationFields,
    Items,
    MessageBody,
    SamplingFields,
    TokenIds,
    ToolDefinitions,
    TopLogprobs,
    answer_limit,
    tools_of,
)
from kubefit_server.api.known_fields import EMBEDDING, GENERATION
from kubefit_server.api.ollama_context import decode_context
from kubefit_server.api.thinking import ThinkingFields
from kubefit_server.prompt.messages import Chat, ChatMessage, Prompts
from kubefit_server.requests.served_model import Model
from kubefit_server.requests.stream import Completion


class Options(SamplingFields):
    """Those that would size the model, such as `num_gpu` and `num_batch`, are the plan's to set."""

    num_predict: int | None = Field(
        None,
        validation_alias=AliasChoices(
            "num_predict", "max_completion_tokens", "max_tokens", "n_predict"
        ),
    )
    num_ctx: int | None = None
    cache_salt: CacheSalt = ""
    """Ollama's own clients can send an unknown field only among the options."""


class Named(Body):
    model: str | None = None
    name: str | None = None
    """The older spelling. Ollama's command sends both, one of them empty."""

    @model_validator(mode="after")
    def _either(self) -> Self:
        self.model = self.model or self.name
        return self


class _WithOptions(Named):
    options: Options = Options.model_validate({})

    def name_in(self, model: Model) -> str:
        name, asked, context = model.named(self.model), self.options.num_ctx, model.plan.context
        if asked and asked > context:
            bounds = ContextBounds.of(model.spec, model.metadata)
            raise invalid(
                f"`num_ctx` is {asked}, and {model.name} was planned with a context of {context}. "
                f"Lower it or leave it out. {bounds.advice(asked)}",
                "num_ctx",
            )
        return name


class _Generation(_WithOptions, ThinkingFields):
    stream: bool = True
    format: Literal["json", ""] | dict[str, Any] = ""
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    truncate: bool | None = None
    cache_salt: CacheSalt = ""

    refused: ClassVar = GENERATION | {"add_special_tokens": (False,)}

    @model_validator(mode="before")
    @classmethod
    def _gather_options(cls, data: Any) -> Any:
        """An option that is sent beside `model`, where OpenAI's protocol has it, counts too.

        So does a field among the options, where Open WebUI puts `reasoning_effort`.
        """
        if not isinstance(data, dict) or not isinstance(options := data.get("options") or {}, dict):
            return data
        beside = {key: data[key] for key in Options.declared() & data.keys()}
        stated = {key: value for key, value in options.items() if value is not None}
        misplaced = stated.keys() & cls.declared() & Options.refused.keys()
        fields = {key: stated.pop(key) for key in misplaced}
        fields |= {key: value for key, value in data.items() if value is not None}
        return fields | {"options": beside | stated}

    @property
    def _schema(self) -> dict[str, Any] | None:
        if isinstance(self.format, dict):
            return self.format or None
        return {"type": "object"} if self.format else None

    def _chat(self, turns: list[ChatMessage]) -> Chat:
        variables = self.template_variables()
        return Chat(turns, schema=self._schema, variables=variables, drops_oldest=self.truncate)

    def _completion(self, prompt: Chat | Prompts) -> Completion:
        top_logprobs = self.top_logprobs if self.logprobs or self.top_logprobs else None
        return Completion(
            prompt=prompt,
            sampling=self.options.sampling() | {"top_logprobs": top_logprobs},
            max_tokens=answer_limit(self.options.num_predict),
            stop=self.options.stops(),
        )


class OllamaChatRequest(_Generation, ContinuationFields):
    messages: Items[MessageBody] = Field(default_factory=list)
    tools: ToolDefinitions = Field(default_factory=list)

    # Ollama's chat has no `raw`, and older versions of Continue send it with every request.
    refused: ClassVar = _Generation.refused | {"raw": (True, False)}

    def completion(self) -> Completion | None:
        if not self.messages:
            return None
        chat = self._chat([message.turn() for message in self.messages])
        chat.tools, chat.continues = tools_of(self.tools), self.continues(chat.messages)
        return self._completion(chat)


class OllamaGenerateRequest(_Generation):
    prompt: str = ""
    system: str = ""
    raw: bool = False
    context: TokenIds = Field(default_factory=list)

    def conversation(self) -> list[ChatMessage]:
        """The messages of `context`, and then the prompt. `system` replaces an earlier one."""
        if self.raw and (self.system or self.context):
            name = "system" if self.system else "context"
            raise invalid(f"A `raw` prompt is used as it is, so it cannot have `{name}`.", name)
        turns = decode_context(self.context)
        if self.system:
            turns = [ChatMessage("system", self.system), *(t for t in turns if t.role != "system")]
        return [*turns, ChatMessage("user", self.prompt)]

    def completion(self, turns: list[ChatMessage], is_chat: bool) -> Completion:
        if self.raw or not (is_chat or turns[0].role == "system"):
            text = "".join(turn.content for turn in turns)
            return self._completion(Prompts([text], self._schema))
        return self._completion(self._chat(turns))


class OllamaEmbedRequest(_WithOptions):
    input: str | Items[str] = ""
    truncate: bool = True
    dimensions: int | None = Field(None, ge=0)

    refused: ClassVar = EMBEDDING


class OllamaEmbeddingsRequest(_WithOptions):
    prompt: str = ""
    truncate: bool = False

    # This endpoint's vector is not normalized.
    refused: ClassVar = EMBEDDING | {
        "embd_normalize": (-1,),
        "normalize": (False,),
        "use_activation": (False,),
    }
