"""Ollama's requests, and what each asks of the model. `keep_alive` is ignored: it stays loaded."""

from typing import Any, ClassVar, Literal, Self

from pydantic import Field, model_validator

from kubefit_server.advice import ContextBounds
from kubefit_server.answer import Completion
from kubefit_server.api.body import Body
from kubefit_server.api.fields import (
    CacheSalt,
    ChatMessage,
    Items,
    SamplingFields,
    ToolDefinitions,
    TopLogprobs,
    thinking_variables,
    tools_of,
)
from kubefit_server.errors import invalid
from kubefit_server.model import Model
from kubefit_server.prompt.messages import Chat, Prompts, Turn


class Options(SamplingFields):
    """Those that would size the model, such as `num_gpu` and `num_batch`, are the plan's to set."""

    num_predict: int | None = None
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


class _Generation(_WithOptions):
    stream: bool = True
    format: Literal["json", ""] | dict[str, Any] = ""
    think: bool | Literal["low", "medium", "high", "max"] | None = None
    logprobs: bool = False
    top_logprobs: TopLogprobs = 0
    cache_salt: CacheSalt = ""

    @property
    def salt(self) -> str:
        return self.cache_salt or self.options.cache_salt

    @property
    def _schema(self) -> dict[str, Any] | None:
        if isinstance(self.format, dict):
            return self.format or None
        return {"type": "object"} if self.format else None

    def _chat(self, turns: list[Turn]) -> Chat:
        return Chat(turns, schema=self._schema, variables=thinking_variables(self.think))

    def _completion(self, prompt: Chat | Prompts) -> Completion:
        limit = self.options.num_predict
        top_logprobs = self.top_logprobs if self.logprobs else None
        return Completion(
            prompt=prompt,
            sampling=self.options.sampling() | {"top_logprobs": top_logprobs},
            max_tokens=limit if limit and limit > 0 else None,
            stop=self.options.stops(),
        )


class OllamaChatRequest(_Generation):
    messages: Items[ChatMessage] = Field(default_factory=list)
    tools: ToolDefinitions = Field(default_factory=list)

    def completion(self) -> Completion | None:
        if not self.messages:
            return None
        chat = self._chat([message.turn() for message in self.messages])
        chat.tools = tools_of(self.tools)
        return self._completion(chat)


class OllamaGenerateRequest(_Generation):
    prompt: str = ""
    system: str = ""
    raw: bool = False

    refused: ClassVar = dict.fromkeys(("images", "suffix", "template", "context"), ())

    def completion(self, has_template: bool) -> Completion | None:
        if not self.prompt:
            return None
        if self.raw or not (has_template or self.system):
            return self._completion(Prompts([self.prompt], self._schema))
        system = [Turn("system", self.system)] if self.system else []
        return self._completion(self._chat([*system, Turn("user", self.prompt)]))


class OllamaEmbedRequest(_WithOptions):
    input: str | Items[str] = ""
    truncate: bool = True
    dimensions: int | None = Field(None, ge=0)


class OllamaEmbeddingsRequest(_WithOptions):
    prompt: str = ""
    truncate: bool = False
