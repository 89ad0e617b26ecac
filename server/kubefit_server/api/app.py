"""The HTTP application."""

import hmac
import socket

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from kubefit_core.activity import ACTIVITY_PATH, LEAVING
from kubefit_core.http import key_exchange
from kubefit_core.http.errors import ApiError
from kubefit_server.api import ollama, ollama_models, openai
from kubefit_server.api.callers import Callers
from kubefit_server.api.middleware import Guard
from kubefit_server.api.routing import Routes
from kubefit_server.lifecycle import State
from kubefit_server.metrics.gauges import Gauges


async def _no_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{request.method} {request.url.path[:200]}: {error.detail}."
    failure = ApiError(error.status_code, "no_such_endpoint", message)
    failure.headers.update(error.headers or {})
    raise failure


async def _leave_to_guard(request: Request, error: Exception) -> Response:
    """FastAPI would answer with a plain 500."""
    raise error


def make_app(state: State) -> ASGIApp:
    # The interactive pages load their scripts from the internet, so only the document is served.
    app = FastAPI(
        title="kubefit",
        version="1",
        docs_url=None,
        redoc_url=None,
        # Else it looks for an OpenTelemetry provider at each request.
        telemetry={"tracing": False, "metrics": False, "logs": False},
    )
    app.add_exception_handler(Exception, _leave_to_guard)
    app.add_exception_handler(HTTPException, _no_route)
    routes = Routes(app, state)
    openai.add_routes(routes)
    ollama.add_routes(routes)
    routes.publish_schemas()

    state.metrics.registry.register(Gauges(state))
    callers = Callers(state.name)

    @app.head("/", include_in_schema=False)
    @app.get("/")
    @app.get("/healthz")
    async def health() -> Response:
        if state.gpus.lost:
            return Response(f"{state.unready}\n", 503, media_type="text/plain")
        return Response("kubefit is running\n", media_type="text/plain")

    @app.get("/readyz")
    async def readiness() -> Response:
        reason = state.unready
        return Response(f"{reason or 'ready'}\n", 503 if reason else 200, media_type="text/plain")

    @app.get(ACTIVITY_PATH, include_in_schema=False)
    async def activity(request: Request) -> Response:
        named = request.query_params.get(LEAVING, "")
        if hmac.compare_digest(named.encode(), socket.gethostname().encode()):
            state.usage.expect_sleep()
        decoding = state.supervisor.report.running if state.supervisor else 0
        can = ollama_models.capabilities(state.loaded) if state.loaded else ()
        return Response(
            state.usage.activity(decoding, can).to_json(), media_type="application/json"
        )

    @app.get(key_exchange.PATH, include_in_schema=False)
    async def exchange(request: Request) -> Response:
        point = request.query_params.get(key_exchange.PARAMETER, "")
        return Response(callers.answer_key_exchange(point), media_type="application/octet-stream")

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(state.metrics.registry), media_type=CONTENT_TYPE_LATEST)

    # Counting is inside the guard, so only callers with a key count.
    return Guard(state.usage.counting(routes.dispatch), state, routes.paths, callers)
