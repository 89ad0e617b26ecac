"""What every request passes through: the key, the limits, errors, and its end being counted."""

import asyncio
import logging
import time

from starlette.types import Receive, Scope, Send

from kubefit_core.http.errors import ApiError, unavailable
from kubefit_core.http.receiving import Disconnected, check_size, read_body, while_connected
from kubefit_gateway import endpoints, streaming
from kubefit_gateway.access import Access
from kubefit_gateway.budget import REQUEST_BYTES, Budget
from kubefit_gateway.call import Call
from kubefit_gateway.directory import Directory
from kubefit_gateway.metrics import Metrics
from kubefit_gateway.pseudonyms import Seed
from kubefit_gateway.relay import Relay

log = logging.getLogger("kubefit")

_LISTING = "The gateway has not yet listed the cluster's models; its log says why."


class App:
    def __init__(
        self, default: str, access: Access, directory: Directory, relay: Relay, metrics: Metrics
    ) -> None:
        self._default, self._access, self._directory = default, access, directory
        self._relay, self._metrics = relay, metrics
        self.budget = Budget()
        self.seed = Seed()
        self.draining = False
        self.requests: set[asyncio.Task[None]] = set()
        self.last_answer_at = -float("inf")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        path, method, headers = scope["path"], scope["method"], dict(scope["headers"])
        namespace, endpoint = endpoints.split(path, self._default)
        call = Call(namespace, endpoint, self.budget, send, lambda: self.draining)
        # Ollama's programs begin by asking for their address itself.
        greets = endpoint == "/" and (method == "HEAD" or (method == "GET" and path[-1] == "/"))
        if greets or path in ("/healthz", "/readyz"):
            return await self._report(call, path)
        task = asyncio.current_task()
        assert task
        self.requests.add(task)
        try:
            call.key = call.protocol.read_key(headers)
            self._access.check(call.key, namespace)
            call.caller = self.seed.caller(call.key)
            await self._answer(call, method, int(headers.get(b"content-length", 0)), receive)
        except Disconnected:
            call.outcome = "cancelled"
        except ApiError as error:
            await self._fail(call, error)
        except asyncio.CancelledError:
            await self._fail(call, unavailable("The gateway is shutting down. Try again."))
        except Exception:
            log.exception("A request to %r failed", endpoint[:200])
            message = "The gateway failed; its log says how."
            await self._fail(call, ApiError(500, "internal_error", message))
        finally:
            self.requests.discard(task)
            self._end(call)

    async def _report(self, call: Call, path: str) -> None:
        status, text = 200, "kubefit is running"
        if path == "/readyz" and (self.draining or not self._directory.is_listed):
            status, text = 503, "shutting down" if self.draining else _LISTING
        await call.reply(status, b"text/plain", f"{text}\n".encode())

    async def _answer(self, call: Call, method: str, length: int, receive: Receive) -> None:
        endpoints.check(method, call.endpoint)
        if not self._directory.is_listed:
            raise unavailable(_LISTING)
        namespace = self._directory.namespace(call.namespace)
        if method != "POST":
            await call.reply_json(endpoints.get(call.endpoint, namespace))
            return
        check_size(length, namespace.max_body_bytes)
        if not namespace.models:
            call.namespace = ""  # made-up names get one share of the memory between them
        call.take(REQUEST_BYTES)
        await read_body(receive, call.body, namespace.max_body_bytes, call.take)
        async with while_connected(receive, lambda: call.answered):
            await endpoints.post(call, self._directory.namespace(namespace.name), self._relay)

    async def _fail(self, call: Call, error: ApiError) -> None:
        if not call.started:
            await call.refuse(error)
        elif not call.answered:
            await streaming.end_with(error, call)

    def _end(self, call: Call) -> None:
        self.last_answer_at = time.monotonic()
        call.give_back(call.taken)
        model = call.model
        (model.metrics.requests if model else self._metrics.without_model)[call.outcome].inc()
        if model and call.held_seconds:
            model.metrics.hold_seconds.observe(call.held_seconds)
