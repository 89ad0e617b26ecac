"""Answers the front's questions: each becomes tokens that fit the context, or a refusal."""

from array import array
from bisect import bisect_left
from collections.abc import Callable
from functools import cached_property

from kubefit_core.llama.vocabulary import Vocabulary
from kubefit_core.spec import Overflow
from kubefit_server.advice import ContextBounds, setting
from kubefit_server.errors import ApiError, invalid, unsupported
from kubefit_server.prompt.conversation import describe_tools, template_messages, template_tools
from kubefit_server.prompt.dialect import USER, Dialect
from kubefit_server.prompt.grammar import Grammar
from kubefit_server.prompt.messages import Chat, Inputs, Prepared, Prompts, Question, Turn
from kubefit_server.prompt.template import Template, TemplateError
from kubefit_server.prompt.tokenizer import Counted, Tokenizer
from kubefit_server.reply.formats import CALL_FORMATS, REASONING_FORMATS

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

    def prepare(self, question: Question) -> Prepared:
        match question:
            case Chat():
                return self._chat(question)
            case Prompts(prompts, schema, scope):
                counted = self._each(prompts, "prompt", lambda t: self._tokenizer.prompt(t, scope))
                grammar = None if schema is None else Grammar(self._vocabulary).for_schema(schema)
                return Prepared([self._fitting(each, "prompt") for each in counted], grammar)
            case Inputs():
                return self._inputs(question)

    def _inputs(self, question: Inputs) -> Prepared:
        def tokenize(text: str) -> Counted:
            return self._tokenizer.embedding_input(text, question.truncate)

        inputs = []
        for index, counted in enumerate(self._each(question.inputs, "input", tokenize)):
            if len(counted.tokens) > self._context:
                advice = "Split it, or set `truncate` to true."
                raise self._too_long(f"input[{index}] has {counted.describe()}. {advice}", "input")
            inputs.append(counted.tokens.tobytes())
        return Prepared(inputs)

    def _each(
        self, items: list[str | list[int]], param: str, tokenize: Callable[[str], Counted]
    ) -> list[Counted]:
        size = self._vocabulary.size
        result = []
        for index, item in enumerate(items):
            if isinstance(item, str):
                counted = tokenize(item)
            elif bad := [token for token in item if not 0 <= token < size]:
                message = f"{param}[{index}] holds the token id {bad[0]}; ids run to {size - 1}."
                raise invalid(message, param)
            else:
                counted = Counted(array("i", item))
            if not counted.tokens:
                raise invalid(f"{param}[{index}] is empty.", param)
            result.append(counted)
        return result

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
        turns = self._recent(chat, call_format) if self._drops_oldest else chat.turns
        text = self._render(chat, turns, call_format)
        prompt = self._tokenizer.prompt(text, chat.cache_scope)
        if not prompt.tokens:
            raise invalid("The chat template made an empty prompt of these messages.", "messages")
        tokens = self._fitting(prompt, "messages")
        reasoning = REASONING_FORMATS.get(dialect.reasoning_format or "")
        thinking = bool(reasoning and text[-64:].rstrip().endswith(reasoning.opener))
        calls = CALL_FORMATS.get(call_format or "")
        return Prepared(
            [tokens],
            Grammar(self._vocabulary).for_chat(chat, reasoning, calls, thinking),
            dialect.reasoning_format,
            call_format,
            thinking,
            len(chat.turns) - len(turns),
        )

    def _recent(self, chat: Chat, call_format: str | None) -> list[Turn]:
        """The system messages, and as many whole exchanges as leave room for an answer."""
        room = self._context - min(chat.max_tokens or self._context, self._context // 4)
        starts = [0, *(n for n, turn in enumerate(chat.turns) if n and turn.role == "user")]

        def since(start: int) -> list[Turn]:
            return [t for n, t in enumerate(chat.turns) if n >= start or t.role == "system"]

        def fits(start: int) -> bool:
            text = self._render(chat, since(start), call_format)
            return len(self._tokenizer.prompt(text, chat.cache_scope).tokens) <= room

        if fits(0):
            return chat.turns
        return since(starts[bisect_left(starts, True, hi=len(starts) - 1, key=fits)])

    def _render(self, chat: Chat, turns: list[Turn], call_format: str | None) -> str:
        shield = self._tokenizer.shield
        tools = shield(template_tools(chat.tools)) if call_format else []
        messages = shield(template_messages(turns, self.dialect))
        if call_format and not self.dialect.shows_tools:
            if messages[0]["role"] != "system" and self.dialect.has_system:
                messages.insert(0, {"role": "system", "content": ""})
            parts = messages[0]["content"], describe_tools(call_format, tools)
            messages[0]["content"] = "\n\n".join(filter(None, parts))
        variables = shield(chat.variables) | {"messages": messages, "add_generation_prompt": True}
        try:
            return self._template.render(**variables | ({"tools": tools} if tools else {}))
        except TemplateError as error:
            reason = str(error).encode(errors="ignore").decode()
            message = f"The model's chat template failed on these messages: {reason}"
            raise invalid(message, "messages") from None
