"""Bounds what a connection holds outside a request, which no key and no budget covers.

A plan counts on the limits in docs/api.md and docs/gateway.md for headers, for pipelined requests,
and for idle and half-sent connections. At a limit the oldest connection makes way for a new one, so
a health probe always gets in.

This subclasses uvicorn's HTTP protocol and uses its private parts, which is why uvicorn is pinned
exactly. Those limits cannot be had otherwise. With httptools, uvicorn bounds neither a request's
head nor its pipeline, and its `limit_concurrency` takes any number of connections and then answers
503 to all, probes included. Speed is no reason: with and without this class, a request's CPU time
was the same to within 0.03 ms.
"""

import asyncio
from typing import ClassVar

from httptools import HttpParserError, HttpParserUpgrade, HttpRequestParser
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from kubefit_core.units import KIB

HEAD_BYTES = 64 * KIB
MOST_HEADERS = 100  # a short one takes fifteen times its length in memory
_MOST_PIPELINED = 8
MOST_IDLE = 2048  # no fewer than the requests that a gateway or a server can have in hand
MOST_HALF_SENT = 128  # headers nearly always come in one piece

_LONG_HEAD = f"A request may have {MOST_HEADERS} headers, of {HEAD_BYTES // KIB} KiB in all."
_PIPELINED = f"At most {_MOST_PIPELINED} requests may wait behind another on one connection."
_CROWDED = (
    f"Over {MOST_HALF_SENT} connections have sent only part of a request, and this one has been "
    "silent for the longest. Try again."
)


class Connection(HttpToolsProtocol):
    # These are ordered sets of all the connections that have no request in hand, with the one that
    # has been silent the longest first.
    _idle: ClassVar[dict["Connection", None]] = {}
    _half_sent: ClassVar[dict["Connection", None]] = {}

    _head_bytes = 0
    """How much has come of a request whose head is not yet complete."""
    _fault = "That is not valid HTTP/1.1."
    """What the client is told if the parser stops."""
    _plain_head = b""
    """A head without its `Upgrade` header, which is about to be parsed again."""

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._track()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._untrack()

    def data_received(self, data: bytes) -> None:
        self._head_bytes += len(data)
        self._unset_keepalive_if_required()
        try:
            self._parse(data)
        except HttpParserError:
            self._refuse(400, self._fault)
        if self._head_bytes > HEAD_BYTES:
            self._refuse(400, _LONG_HEAD)
        self._track()

    def on_message_begin(self) -> None:
        self._head_bytes = self._head_bytes or 1  # it may share a read with the last request
        self._require(len(self.pipeline) < _MOST_PIPELINED, _PIPELINED)
        super().on_message_begin()

    def on_header(self, name: bytes, value: bytes) -> None:
        self._require(len(self.headers) < MOST_HEADERS, _LONG_HEAD)
        super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if self.parser.should_upgrade():
            self._plain_head = self._without_upgrade()
            return
        super().on_headers_complete()
        # The request has its own references. Without these, an idle connection keeps no headers.
        self.scope, self.headers, self.url = {}, [], b""  # type: ignore[typeddict-item]

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        if not self.parser.should_upgrade():
            self._head_bytes = 0
            super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        self._track()

    def _parse(self, data: bytes) -> None:
        """Parses a request that offers an upgrade again, without the offer.

        Java's client offers HTTP/2 with each request, and the parser would then drop the body.
        """
        try:
            self.parser.feed_data(data)
        except HttpParserUpgrade as stop:
            head, self._plain_head = self._plain_head, b""
            self.parser = HttpRequestParser(self)
            self._parse(head + data[stop.args[0] :])

    def _without_upgrade(self) -> bytes:
        method, version = self.parser.get_method(), self.parser.get_http_version().encode()
        self._require(method != b"CONNECT", "CONNECT is not served: this is not a proxy.")
        fields = (b"%b: %b\r\n" % field for field in self.headers if field[0] != b"upgrade")
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self.url, version, b"".join(fields))

    def _require(self, holds: bool, fault: str) -> None:
        if not holds:
            self._fault = fault
            raise ValueError  # stops the parser

    def _refuse(self, status: int, why: str) -> None:
        if not self.transport.is_closing():
            head = f"content-type: text/plain\r\ncontent-length: {len(why)}\r\nconnection: close"
            self.transport.write(STATUS_LINE[status] + f"{head}\r\n\r\n{why}".encode())
            self.transport.close()

    def _untrack(self) -> None:
        self._idle.pop(self, None)
        self._half_sent.pop(self, None)

    def _track(self) -> None:
        """Files this connection as busy, idle or half-sent, and closes the oldest past a limit."""
        self._untrack()
        if self.transport.is_closing() or (self.cycle and not self.cycle.response_complete):
            return
        if self.cycle:  # uvicorn would keep the last request, and what the app has hung on it
            self.cycle.scope, self.cycle.body = {}, bytearray()  # type: ignore[typeddict-item]
        peers = self._half_sent if self._head_bytes else self._idle
        peers[self] = None
        if len(self._half_sent) > MOST_HALF_SENT:
            oldest = next(iter(self._half_sent))
            oldest._untrack()
            oldest._refuse(408, _CROWDED)
        if len(self._idle) > MOST_IDLE:
            oldest = next(iter(self._idle))
            oldest._untrack()
            oldest.transport.close()
