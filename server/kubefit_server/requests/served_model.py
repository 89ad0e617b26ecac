"""The served model: checks a request, has it tokenized, and hands it to the engine."""

import hashlib
import secrets
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from kubefit_core.files import main_file
from kubefit_core.http.errors import ApiError, invalid
from kubefit_core.http.models import plain
from kubefit_core.memory.limits import MAX_CHOICES, MAX_EMBEDDING_INPUTS, MAX_WAITING
from kubefit_core.plan import Plan
from kubefit_core.spec import ModelSpec
from kubefit_core.tasks import TASKS, Task
from kubefit_core.units import KIB
from kubefit_server.advice import setting
from kubefit_server.engine.messages import EmbedSequence, GenerateSequence, Sampling, Vector
from kubefit_server.engine.segments import CacheKey, Prompt, TextSegment
from kubefit_server.metrics.counters import ServerMetrics
from kubefit_server.parsing.checking import Checker
from kubefit_server.parsing.choice import ChoiceParser
from kubefit_server.parsing.formats import CALL_FORMATS, REASONING_FORMATS
from kubefit_server.parsing.reader import reader_for
from kubefit_server.processes.engine_client import EngineClient
from kubefit_server.processes.prompt_client import PromptClient
from kubefit_server.prompt.messages import Chat, EmbeddingInputs, ModelDescription
from kubefit_server.requests.defaults import RANDOM_SEED, Defaults, engine_values
from kubefit_server.requests.inbox import Inbox
from kubefit_server.requests.memory_budget import Ticket
from kubefit_server.requests.stream import Answer, Completion

_CHOICE_BYTES = 2 * KIB
# A large batch of inputs goes to the engine in parts, so that other requests get a turn between.
_INPUTS_AT_ONCE = 64


def cache_scope(caller: bytes, salt: str) -> bytes:
    """Names the requests that may share cached prompts: those with one key and one salt.

    The caller is hashed to a fixed length first, so no salt can make one caller pass for another.
    """
    return hashlib.sha256(hashlib.sha256(caller).digest() + salt.encode()).digest()


@dataclass(kw_only=True)
class Model:
    name: str
    spec: ModelSpec
    plan: Plan
    metadata: Mapping[str, Any]
    described: ModelDescription
    prompter: PromptClient
    supervisor: EngineClient
    metrics: ServerMetrics
    embedding_length: int
    loaded_at: float
    defaults: Defaults = field(init=False)

    def __post_init__(self) -> None:
        self.defaults = Defaults.of(self.spec, main_file(self.plan.files).preset, self.metadata)

    @property
    def names(self) -> list[str]:
        return list(dict.fromkeys([self.name, *(self.spec.aliases or ())]))

    def answers_to(self, name: str) -> bool:
        return plain(name) in map(plain, self.names)

    def named(self, name: str | None) -> str:
        """The name to answer under."""
        if name and not self.answers_to(name):
            message = f"The model {name[:256]!r} is not served here. Use {' or '.join(self.names)}."
            raise ApiError(404, "model_not_found", message, "model")
        return name or self.name

    async def generate(self, completion: Completion, ticket: Ticket, cache_salt: str) -> Answer:
        self._admit("generate")
        prompt, defaults = completion.prompt, self.defaults
        sampling = self._sampling(completion.sampling)
        max_tokens = completion.max_tokens or defaults.max_tokens or self.plan.context
        stops = [s for s in (defaults.stop if completion.stop is None else completion.stop) if s]
        schemas, count = {}, completion.n
        if isinstance(prompt, Chat):
            prompt.messages, prompt.max_tokens = defaults.chat(prompt.messages), max_tokens
            schemas = {tool.name: tool.parameters for tool in prompt.tools}
        else:
            count *= len(prompt.prompts)
        if count > MAX_CHOICES:
            raise invalid(f"This asks for {count} answers, and the limit is {MAX_CHOICES}.", "n")

        prompt.cache_scope = cache_scope(ticket.caller, cache_salt)
        prepared = await self.prompter.prepare(prompt)
        self._admit("generate")
        # The engine holds a copy of each choice's prompt, grammar and biases.
        each = _CHOICE_BYTES + len(prepared.grammar or "") + 128 * len(sampling.logit_bias)
        tokens = sum(map(len, prepared.tokens))
        kept_schemas = 8 * len(str(schemas)) + len(str(prompt.schema))
        ticket.take((count + 1) * each + (completion.n + 1) * tokens + kept_schemas)

        reasoning = REASONING_FORMATS.get(prepared.reasoning_format or "")
        calls = CALL_FORMATS.get(prepared.call_format or "")
        checker = Checker(prompt, self.prompter.check) if prepared.grammar else None
        answer = Answer(Inbox(self.supervisor, ticket), ticket, self.metrics, checker)
        answer.dropped_messages = prepared.dropped_messages
        for packed in prepared.tokens:
            length = len(packed) // 4
            room = min(max_tokens, self.plan.context - length)
            for number in range(completion.n):
                seeded = replace(sampling, seed=(sampling.seed + number) % (1 << 64))
                order = GenerateSequence(
                    id=next(self.supervisor.ids),
                    prompt=Prompt([TextSegment(packed)], CacheKey(prompt.cache_scope)),
                    max_tokens=room,
                    sampling=seeded,
                    grammar=prepared.grammar,
                )
                reader = reader_for(reasoning, calls, schemas, prepared.thinking)
                if prepared.already_read:
                    reader.feed(prepared.already_read)
                choice = ChoiceParser(reader, stops, prepared.repeats_space)
                answer.add(order, choice, new_prompt=not number)
        return answer

    async def prepare_inputs(self, inputs: EmbeddingInputs, ticket: Ticket) -> list[bytes]:
        self._admit("embed")
        if (count := len(inputs.inputs)) > MAX_EMBEDDING_INPUTS:
            raise invalid(
                f"There are {count} inputs; the limit is {MAX_EMBEDDING_INPUTS}.", "input"
            )
        tokens = (await self.prompter.prepare(inputs)).tokens
        ticket.take(sum(map(len, tokens)) + count * (4 * self.embedding_length + 128))
        return tokens

    async def embed(self, inputs: list[bytes], ticket: Ticket) -> list[bytes]:
        """A float32 vector for each, not normalized."""
        inbox, vectors = Inbox(self.supervisor, ticket), {}
        for start in range(0, len(inputs), _INPUTS_AT_ONCE):
            for tokens in inputs[start : start + _INPUTS_AT_ONCE]:
                inbox.submit(EmbedSequence(next(self.supervisor.ids), tokens))
            while inbox.open:
                for event in await inbox.take():
                    if isinstance(event, Vector):
                        vectors[event.id] = event.values
                        inbox.close(event.id)
        ticket.prompt_tokens = sum(map(len, inputs)) // 4
        self.metrics.prompt_tokens.inc(ticket.prompt_tokens)
        return [vectors[id] for id in sorted(vectors)]

    def _admit(self, task: Task) -> None:
        if task != self.plan.task:
            does = TASKS[self.plan.task].does
            advice = f"Use a model that is served with {setting('task', task)}."
            raise invalid(f"{self.name} only {does}. {advice}", "model")
        if (waiting := self.supervisor.waiting) >= MAX_WAITING:
            raise ApiError(429, "queue_full", f"{waiting} requests are waiting. Try again shortly.")

    def _sampling(self, asked: dict[str, Any]) -> Sampling:
        stated = engine_values(asked)
        # Chosen here, so that an answer goes on the same way after a restart of the engine.
        if stated.get("seed", self.defaults.sampling.seed) == RANDOM_SEED:
            stated["seed"] = secrets.randbits(63)
        size = self.described.vocabulary
        if bad := [token for token in stated.get("logit_bias", ()) if not 0 <= token < size]:
            message = f"logit_bias holds the token id {bad[0]}; ids run to {size - 1}."
            raise invalid(message, "logit_bias")
        return replace(self.defaults.sampling, **stated)
