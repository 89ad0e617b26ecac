"""Registers endpoints that read their own bodies."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from typing import Any

from fastapi import FastAPI, Request, Response
from pydantic.json_schema import models_json_schema
from starlette.routing import Route
from starlette.types import Receive, Scope, Send

from kubefit_core.memory.limits import max_json_values
from kubefit_core.units import KIB
from kubefit_server.api.body import B, Body, parse
from kubefit_server.lifecycle import State
from kubefit_server.requests.memory_budget import Ticket
from kubefit_server.requests.served_model import Model

_SMALL_BODY = 2 * KIB
_REFERENCE = "#/components/schemas/{model}"

Respond = Callable[[], Awaitable[Response]]
"""Waits for the answer. It must not refer to the body, so that the body is freed meanwhile."""


class Routes:
    def __init__(self, app: FastAPI, state: State) -> None:
        self.app = app
        self.state = state
        self._shapes: set[type[Body]] = set()
        # A parsed body is many times its size, and the plan has room for one.
        self._large_body = asyncio.Lock()
        self._posts: dict[str, Callable[[Request], Awaitable[Response]]] = {}

    @property
    def paths(self) -> set[str]:
        return {route.path for route in self.app.routes if isinstance(route, Route)}

    async def dispatch(self, scope: Scope, receive: Receive, send: Send) -> None:
        """These endpoints need nothing of FastAPI's router and middleware, which are slow."""
        endpoint = self._posts.get(scope["path"]) if scope["method"] == "POST" else None
        respond = await endpoint(Request(scope)) if endpoint else self.app
        await respond(scope, receive, send)

    def post(
        self, path: str, shape: type[B], handle: Callable[[B, Model, Ticket], Awaitable[Respond]]
    ) -> None:
        max_values = max_json_values(self.state.plan.context)

        async def endpoint(request: Request) -> Response:
            ticket: Ticket = request.scope["ticket"]
            model, size = self.state.model, len(ticket.body)
            async with self._large_body if size > _SMALL_BODY else nullcontext():
                body = parse(shape, ticket.body, max_values)
                ticket.body.clear()
                ticket.give_back(size)
                respond = await handle(body, model, ticket)
                del body
            return await respond()

        self.state.metrics.expect(path)
        self._posts[path] = endpoint
        self._shapes.add(shape)
        schema = {"$ref": _REFERENCE.format(model=shape.__name__)}
        content = {"application/json": {"schema": schema}}
        extra = {"requestBody": {"required": True, "content": content}}
        self.app.post(path, name=handle.__name__, openapi_extra=extra)(endpoint)

    def publish_schemas(self) -> None:
        generate = self.app.openapi

        def openapi() -> dict[str, Any]:
            document = generate()
            shapes = sorted(self._shapes, key=lambda shape: shape.__name__)
            _, schemas = models_json_schema(
                [(shape, "validation") for shape in shapes], ref_template=_REFERENCE
            )
            document.setdefault("components", {}).setdefault("schemas", {}).update(schemas["$defs"])
            return document

        self.app.openapi = openapi  # type: ignore[method-assign]
