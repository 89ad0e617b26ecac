"""The `/api` endpoints."""

import sys
import time
from array import array

from fastapi import Response

from kubefit_core.http.models import OLLAMA_VERSION, cannot_pull
from kubefit_server.advice import in_pod
from kubefit_server.api import ollama_models
from kubefit_server.api.fields import as_list
from kubefit_server.api.ollama_answers import ChatAnswer, GenerateAnswer, nanoseconds
from kubefit_server.api.ollama_requests import (
    Named,
    OllamaChatRequest,
    OllamaEmbeddingsRequest,
    OllamaEmbedRequest,
    OllamaGenerateRequest,
)
from kubefit_server.api.responses import json_response
from kubefit_server.api.routing import Respond, Routes
from kubefit_server.api.vectors import check_dimensions, unit, vectors_response
from kubefit_server.prompt.messages import ChatMessage, EmbeddingInputs
from kubefit_server.requests.memory_budget import Ticket
from kubefit_server.requests.served_model import Model


async def chat(body: OllamaChatRequest, model: Model, ticket: Ticket) -> Respond:
    name, completion = body.name_in(model), body.completion()
    answer = (
        await model.generate(completion, ticket, body.options.cache_salt) if completion else None
    )
    return ChatAnswer(answer, name, body.stream)


async def generate(body: OllamaGenerateRequest, model: Model, ticket: Ticket) -> Respond:
    name = body.name_in(model)
    if not body.prompt:
        return GenerateAnswer(None, name, body.stream)
    turns = body.conversation()
    preset = model.defaults.preset
    # With no template, a prompt is plain text to continue, unless there are messages to lose.
    is_chat = bool(model.described.template or preset.system or preset.messages)
    completion = body.completion(turns, is_chat)
    answer = await model.generate(completion, ticket, body.options.cache_salt)
    if body.raw:
        return GenerateAnswer(answer, name, body.stream)
    # The preset's messages are the oldest, so they are the first to be dropped.
    examples = sum(message.role != "system" for message in preset.messages)
    turns = _without_oldest(turns, max(0, answer.dropped_messages - examples))
    ticket.take(sum(sys.getsizeof(turn) + sys.getsizeof(turn.content) for turn in turns))
    return GenerateAnswer(answer, name, body.stream, turns)


def _without_oldest(turns: list[ChatMessage], count: int) -> list[ChatMessage]:
    system = [turn for turn in turns if turn.role == "system"]
    return system + [turn for turn in turns if turn.role != "system"][count:]


async def embed(body: OllamaEmbedRequest, model: Model, ticket: Ticket) -> Respond:
    name, dimensions = body.name_in(model), body.dimensions or None
    check_dimensions(dimensions, model)
    inputs = await model.prepare_inputs(
        EmbeddingInputs(as_list(body.input or []), body.truncate), ticket
    )

    def document(embeddings: object) -> object:
        return {
            "model": name,
            "embeddings": embeddings,
            "total_duration": nanoseconds(time.monotonic() - ticket.arrived),
            "load_duration": 0,
            "prompt_eval_count": ticket.prompt_tokens,
        }

    async def respond() -> Response:
        vectors = await model.embed(inputs, ticket)
        return vectors_response(vectors, lambda _, vector: unit(vector, dimensions), document)

    return respond


async def embeddings(body: OllamaEmbeddingsRequest, model: Model, ticket: Ticket) -> Respond:
    """The older endpoint, whose vector is not normalized."""
    body.name_in(model)
    inputs = await model.prepare_inputs(
        EmbeddingInputs(as_list(body.prompt or []), body.truncate), ticket
    )

    async def respond() -> Response:
        values = array("f", b"".join(await model.embed(inputs, ticket)))
        return json_response({"embedding": values.tolist()})

    return respond


async def show(body: Named, model: Model, _: Ticket) -> Respond:
    model.named(body.model)

    async def respond() -> Response:
        return json_response(ollama_models.show(model))

    return respond


async def pull(body: Named, model: Model, _: Ticket) -> Respond:
    """Scripts pull a model before they use it, so pulling the one that is served succeeds."""
    if body.model and not model.answers_to(body.model):
        why = f"This server holds {model.name} and pulls nothing."
        raise cannot_pull(body.model, why, in_cluster=in_pod())

    async def respond() -> Response:
        return json_response({"status": "success"})

    return respond


def add_routes(routes: Routes) -> None:
    app, state = routes.app, routes.state
    routes.post("/api/chat", OllamaChatRequest, chat)
    routes.post("/api/generate", OllamaGenerateRequest, generate)
    routes.post("/api/embed", OllamaEmbedRequest, embed)
    routes.post("/api/embeddings", OllamaEmbeddingsRequest, embeddings)
    routes.post("/api/show", Named, show)
    routes.post("/api/pull", Named, pull)

    @app.get("/api/tags")
    async def tags() -> Response:
        return json_response({"models": ollama_models.tags(state.model)})

    @app.get("/api/ps")
    async def ps() -> Response:
        return json_response({"models": [ollama_models.running(state.model)]})

    @app.get("/api/version")
    async def version() -> Response:
        return json_response({"version": OLLAMA_VERSION})
