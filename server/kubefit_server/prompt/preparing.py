"""Answers the front's questions: each becomes tokens that fit the context, or a refusal."""

from array import array
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property

from kubefit_core.http.errors import ApiError, invalid, unsupported
from kubefit_core.llama.vocabulary import Vocabulary
from kubefit_core.spec import Overflow
from kubefit_server.advice import ContextBounds, setting
from kubefit_server.parsing.formats import CALL_FORMATS, REASONING_FORMATS
from kubefit_server.prompt.continuation import (
    Prefill,
    cannot_continue,
    close_thought,
    cut_at_placeholder,
    ends_in_thought,
    open_thought,
    split_prefill,
)
from kubefit_server.prompt.conversation import describe_tools, template_messages, template_tools
from kubefit_server.prompt.dialect import USER, Dialect
from kubefit_server.prompt.grammar import Grammar
from kubefit_server.prompt.messages import (
    Chat,
    ChatMessage,
    CheckJson,
    EmbeddingInputs,
    Prepared,
    PromptCommand,
    Prompts,
)
from kubefit_server.prompt.template import Template, TemplateError
from kubefit_server.prompt.tokenizer import Counted, Tokenizer
from kubefit_server.schema import validation

# The room for an answer in the context that a prompt too long is advised to ask for.
_ANSWER_TOKENS = 1024


class Preparer:
    def __init__(
        self,
        vocabulary: Vocabulary,
        template: str | None,
        context: int,
        overflow: Overflow | None,
        bounds: ContextBounds | None = None,
    ) -> None:
        self._vocabulary = vocabulary
        self._context = context
        self._bounds = bounds or ContextBounds()
        self._drops_oldest = overflow == "dropOldest"
        self._tokenizer = Tokenizer(vocabulary, context, template or "")
        bos, eos = (
            vocabulary.piece(token).decode(errors="replace") if token >= 0 else ""
            for token in (vocabulary.bos, vocabulary.eos)
        )
        self._template = Template(template or "", bos, eos)

    @cached_property
    def dialect(self) -> Dialect:
        return Dialect.of(self._template)

    def template_fault(self) -> str | None:
        """Why even the simplest chat fails, if it does."""
        try:
            self._template.render(messages=[USER], add_generation_prompt=True)
        except TemplateError as error:
            return str(error)
        return None

    def prepare(self, question: PromptCommand) -> Prepared:
        match question:
            case Chat():
                return self._chat(question)
            case Prompts():
                return self._prompts(question)
            case EmbeddingInputs():
                return self._inputs(question)
            case CheckJson(schema, text, subject):
                validation.check(schema, text, subject)
                return Prepared([])

    def _prompts(self, question: Prompts) -> Prepared:
        size, prompts = self._vocabulary.size, []
        for index, item in enumerate(question.prompts):
            if isinstance(item, str):
                counted = self._tokenizer.prompt(item, question.cache_scope)
            elif bad := [token for token in item if not 0 <= token < size]:
                message = f"prompt[{index}] holds the token id {bad[0]}; ids run to {size - 1}."
                raise invalid(message, "prompt")
            else:
                counted = Counted(array("i", item))
            if not counted.tokens:
                raise invalid(f"prompt[{index}] is empty.", "prompt")
            prompts.append(self._fitting(counted, "prompt"))
        schema = question.schema
        grammar = None if schema is None else Grammar(self._vocabulary).for_schema(schema)
        return Prepared(prompts, grammar)

    def _inputs(self, question: EmbeddingInputs) -> Prepared:
        inputs = []
        for index, item in enumerate(question.inputs):
            counted = None
            if isinstance(item, str):
                counted = self._tokenizer.embedding_input(item, question.truncate)
            elif item:
                counted = self._tokenizer.embedding_ids(item, index, question.truncate)
            if not counted or not counted.tokens:
                raise invalid(f"input[{index}] is empty.", "input")
            if len(counted.tokens) > self._context:
                advice = "Split it, or set `truncate` to true."
                raise self._too_long(f"input[{index}] has {counted.describe()}. {advice}", "input")
            inputs.append(counted.tokens.tobytes())
        return Prepared(inputs)

    def _fitting(self, prompt: Counted, param: str) -> bytes:
        if (length := len(prompt.tokens)) < self._context:
            return prompt.tokens.tobytes()
        cause = f"the prompt has {prompt.describe()} and leaves no room for an answer. Shorten it."
        if prompt.whole and length < self._bounds.trained:
            wanted = min(length + _ANSWER_TOKENS, self._bounds.trained)
            cause += f" {self._bounds.advice(wanted)}"
        raise self._too_long(cause, param)

    def _too_long(self, cause: str, param: str) -> ApiError:
        """It opens with OpenAI's words, by which litellm and agents know to shorten a chat."""
        message = f"This model's maximum context length is {self._context} tokens, but {cause}"
        return ApiError(400, "context_length_exceeded", message, param)

    def _chat(self, chat: Chat) -> Prepared:
        if not self._template.source:
            advice = f"Serve it with {setting('chat_template', 'TEMPLATE')}."
            raise invalid(f"This model has no chat template. {advice}", "messages")
        dialect = self.dialect
        call_format = dialect.call_format if chat.tools and chat.tool_choice != "none" else None
        if chat.tools and chat.tool_choice != "none" and not call_format:
            raise unsupported(
                "tools",
                "This model's chat template has no tool calls in a format that kubefit can read: "
                "Qwen, Llama 3, Mistral, DeepSeek, Gemma or gpt-oss.",
            )
        reasoning = REASONING_FORMATS.get(dialect.reasoning_format or "")
        turns, prefill = split_prefill(chat, reasoning)
        in_content = bool(prefill and prefill.content)

        def write(turns: list[ChatMessage]) -> str:
            return self._prompt_text(chat, turns, prefill, call_format)

        drops_oldest = self._drops_oldest if chat.drops_oldest is None else chat.drops_oldest
        kept = self._recent(chat, turns, write) if drops_oldest else turns
        text = write(kept)
        prompt = self._tokenizer.prompt(text, chat.cache_scope)
        if not prompt.tokens:
            raise invalid("The chat template made an empty prompt of these messages.", "messages")
        tokens = self._fitting(prompt, "messages")
        thinking = not in_content if prefill else ends_in_thought(text, reasoning)
        calls = CALL_FORMATS.get(call_format or "")
        thought = None if in_content else reasoning
        return Prepared(
            [tokens],
            Grammar(self._vocabulary).for_chat(chat, thought, calls, thinking),
            dialect.reasoning_format,
            call_format,
            thinking,
            len(turns) - len(kept),
            prefill.already_read(reasoning) if prefill else "",
            bool(prefill and prefill.ends_with_space),
        )

    def _recent(
        self, chat: Chat, turns: list[ChatMessage], write: Callable[[list[ChatMessage]], str]
    ) -> list[ChatMessage]:
        """The system messages, and as many whole exchanges as leave room for an answer."""
        room = self._context - min(chat.max_tokens or self._context, self._context // 4)
        starts = [0, *(n for n, turn in enumerate(turns) if n and turn.role == "user")]

        def since(start: int) -> list[ChatMessage]:
            return [t for n, t in enumerate(turns) if n >= start or t.role == "system"]

        def fits(start: int) -> bool:
            prompt = self._tokenizer.prompt(write(since(start)), chat.cache_scope)
            return len(prompt.tokens) <= room

        if fits(0):
            return turns
        return since(starts[bisect_left(starts, True, hi=len(starts) - 1, key=fits)])

    def _prompt_text(
        self, chat: Chat, turns: list[ChatMessage], prefill: Prefill | None, call_format: str | None
    ) -> str:
        shield = self._tokenizer.shield_ending
        markers = REASONING_FORMATS.get(self.dialect.reasoning_format or "")
        if prefill and prefill.content:
            text = self._render(chat, [*turns, prefill.placeholder()], call_format, new_turn=False)
            return close_thought(cut_at_placeholder(text), markers) + shield(prefill.in_prompt)
        if not turns:
            raise cannot_continue("it is the only message, and has no content")
        text = self._render(chat, turns, call_format, new_turn=True)
        if prefill and markers:
            return open_thought(text, markers) + shield(prefill.in_prompt)
        if chat.variables.get("enable_thinking") is False:
            return close_thought(text, markers)
        return text

    def _render(
        self, chat: Chat, turns: list[ChatMessage], call_format: str | None, *, new_turn: bool
    ) -> str:
        shield = self._tokenizer.shield
        tools = shield(template_tools(chat.tools)) if call_format else []
        messages = shield(template_messages(turns, self.dialect))
        if call_format and not self.dialect.shows_tools:
            if messages[0]["role"] != "system" and self.dialect.has_system:
                messages.insert(0, {"role": "system", "content": ""})
            parts = messages[0]["content"], describe_tools(call_format, tools)
            messages[0]["content"] = "\n\n".join(filter(None, parts))
        variables = shield(chat.variables)
        variables |= {"messages": messages, "add_generation_prompt": new_turn}
        try:
            return self._template.render(**variables | ({"tools": tools} if tools else {}))
        except TemplateError as error:
            reason = str(error).encode(errors="ignore").decode()
            message = f"The model's chat template failed on these messages: {reason}"
            raise invalid(message, "messages") from None
