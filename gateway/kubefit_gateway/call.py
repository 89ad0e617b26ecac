"""One request: what it holds, and the way back to its client."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import msgspec
from starlette.types import Send

from kubefit_core.http.errors import ApiError, outcome_of
from kubefit_core.http.protocols import ApiProtocol, protocol_of
from kubefit_gateway.budget import Budget, full
from kubefit_gateway.model import Model

Headers = Iterable[tuple[bytes, bytes]]


@dataclass(slots=True, eq=False)
class Call:
    namespace: str
    endpoint: str
    budget: Budget
    send: Send
    draining: Callable[[], bool]

    key: bytes = b""
    caller: bytes = b""
    """Stands for the key in whatever a pod can observe. See `pseudonyms`."""
    body: bytearray = field(default_factory=bytearray)
    taken: int = 0
    model: Model | None = None
    conversation: bytes | None = None
    held_seconds: float = 0
    event_end: bytes = b""
    """What ends each event, if the answer is a stream of them."""
    started: bool = False
    answered: bool = False
    outcome: str = "cancelled"

    @property
    def protocol(self) -> ApiProtocol:
        return protocol_of(self.endpoint)

    def take(self, count: int) -> None:
        self.budget.take(self.namespace, count)
        self.taken += count

    def give_back(self, count: int) -> None:
        self.budget.give_back(self.namespace, count)
        self.taken -= count
        if self.model:
            self.model.taken -= count

    def assign(self, model: Model) -> None:
        """From here on, what it has taken counts as that model's too."""
        self.model = model
        model.taken += self.taken
        if model.taken > self.budget.room(self.namespace):
            raise full(f"more requests to {model.name}")

    async def start(self, status: int, headers: Headers) -> None:
        self.started = True
        self.outcome = "unauthorized" if status in (401, 403) else outcome_of(status)
        if self.draining():
            headers = [*headers, (b"connection", b"close")]
        await self.send({"type": "http.response.start", "status": status, "headers": headers})

    async def end(self, data: bytes) -> None:
        self.answered = True
        await self.send({"type": "http.response.body", "body": data})

    async def reply(self, status: int, kind: bytes, data: bytes, headers: Headers = ()) -> None:
        length = b"%d" % len(data)
        await self.start(status, [(b"content-type", kind), (b"content-length", length), *headers])
        await self.end(data)

    async def reply_json(self, document: object, status: int = 200, headers: Headers = ()) -> None:
        await self.reply(status, b"application/json", msgspec.json.encode(document), headers)

    async def refuse(self, error: ApiError) -> None:
        headers = [(name.encode(), value.encode()) for name, value in error.headers.items()]
        await self.reply_json(self.protocol.error_document(error), error.status, headers)
