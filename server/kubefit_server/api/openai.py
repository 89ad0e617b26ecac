"""The `/v1` endpoints."""

from typing import Any

from fastapi import Response

from kubefit_core.http.errors import ApiError, invalid
from kubefit_core.http.models import card
from kubefit_server.api.fields import as_list
from kubefit_server.api.openai_answers import ChatAnswer, TextAnswer
from kubefit_server.api.openai_requests import (
    ChatCompletionRequest,
    CompletionRequest,
    EmbeddingRequest,
)
from kubefit_server.api.responses import json_response
from kubefit_server.api.routing import Respond, Routes
from kubefit_server.api.vectors import as_base64, check_dimensions, unit, vectors_response
from kubefit_server.prompt.messages import EmbeddingInputs
from kubefit_server.requests.memory_budget import Ticket
from kubefit_server.requests.served_model import Model


async def complete(
    body: ChatCompletionRequest | CompletionRequest, model: Model, ticket: Ticket
) -> Respond:
    name = model.named(body.model)
    answer = await model.generate(body.completion(), ticket, body.cache_salt)
    shape = ChatAnswer if isinstance(body, ChatCompletionRequest) else TextAnswer
    return shape(answer, name, stream=body.stream, include_usage=body.stream_options.include_usage)


async def embed(body: EmbeddingRequest, model: Model, ticket: Ticket) -> Respond:
    name, dimensions = model.named(body.model), body.dimensions
    packed = body.encoding_format == "base64"
    if not (texts := as_list(body.input)):
        raise invalid("`input` is empty.", "input")
    check_dimensions(dimensions, model)
    inputs = await model.prepare_inputs(EmbeddingInputs(texts, body.truncate), ticket)

    def item(index: int, vector: bytes) -> object:
        values = unit(vector, dimensions)
        embedding = as_base64(values) if packed else values
        return {"object": "embedding", "index": index, "embedding": embedding}

    async def respond() -> Response:
        vectors = await model.embed(inputs, ticket)
        usage = dict.fromkeys(("prompt_tokens", "total_tokens"), ticket.prompt_tokens)
        return vectors_response(
            vectors,
            item,
            lambda data: {"object": "list", "data": data, "model": name, "usage": usage},
        )

    return respond


def _card(model: Model, name: str) -> dict[str, Any]:
    return card(name, model.plan, model.loaded_at)


def add_routes(routes: Routes) -> None:
    app, state = routes.app, routes.state
    routes.post("/v1/chat/completions", ChatCompletionRequest, complete)
    routes.post("/v1/completions", CompletionRequest, complete)
    routes.post("/v1/embeddings", EmbeddingRequest, embed)

    @app.get("/v1/models")
    async def list_models() -> Response:
        cards = [_card(state.model, name) for name in state.model.names]
        return json_response({"object": "list", "data": cards})

    @app.get("/v1/models/{name:path}")
    async def get_model(name: str) -> Response:
        return json_response(_card(state.model, state.model.named(name)))

    @app.post("/v1/rerank", include_in_schema=False)
    async def rerank() -> Response:
        raise ApiError(400, "unsupported_endpoint", "Reranking is not supported.")
