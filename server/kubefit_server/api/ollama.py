"""The `/api` endpoints."""

import json
import re
import time
from array import array

from fastapi import Response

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
from kubefit_server.budget import Ticket
from kubefit_server.errors import ApiError
from kubefit_server.model import Model
from kubefit_server.prompt.messages import Inputs

# Clients turn features on by Ollama's version: this is the one whose API is spoken here.
_API_VERSION = "0.12.11"


async def chat(body: OllamaChatRequest, model: Model, ticket: Ticket) -> Respond:
    name, completion = body.name_in(model), body.completion()
    answer = await model.generate(completion, ticket) if completion else None
    return ChatAnswer(answer, name, body.stream)


async def generate(body: OllamaGenerateRequest, model: Model, ticket: Ticket) -> Respond:
    name, completion = body.name_in(model), body.completion(bool(model.described.template))
    answer = await model.generate(completion, ticket) if completion else None
    return GenerateAnswer(answer, name, body.stream)


async def embed(body: OllamaEmbedRequest, model: Model, ticket: Ticket) -> Respond:
    name, dimensions = body.name_in(model), body.dimensions or None
    check_dimensions(dimensions, model)
    inputs = await model.prepare_inputs(Inputs(as_list(body.input or []), body.truncate), ticket)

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
    inputs = await model.prepare_inputs(Inputs(as_list(body.prompt or []), body.truncate), ticket)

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
    asked = (body.model or "my-model").strip()[:200]
    name = re.sub(r"[^a-z0-9]+", "-", asked.rpartition("/")[2].lower()).strip("-") or "my-model"
    on_hub = re.fullmatch(r"(?:hf|huggingface)\.co/(.+)", asked)
    source = f"hf://{on_hub[1] if on_hub else 'ORG/REPO-GGUF:Q4_K_M'}"
    raise ApiError(
        400,
        "unsupported_endpoint",
        f"This server holds {model.name} and pulls nothing. To add a model, `kubectl apply` this:\n"
        f"apiVersion: kubefit.dev/v1alpha1\nkind: ModelDeployment\nmetadata:\n  name: {name}\n"
        f"spec:\n  model: {json.dumps(source)}\n  aliases: {json.dumps([asked])}\n",
    )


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
        return json_response({"version": _API_VERSION})
