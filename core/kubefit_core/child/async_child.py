"""The parent's end of a child, for a parent that runs an event loop."""

import asyncio
from collections.abc import Callable
from typing import Any, Generic

from kubefit_core.child.process import ChildExit, ChildProcess
from kubefit_core.child.wire import ChildError, FrameReader, Incoming, WireMessage, frame


class AsyncChild(asyncio.Protocol, Generic[Incoming]):
    """Calls `on_message` with each message as it comes, and with None once the child has ended.

    It is a callback because a task that read the messages would cost a pass of the event loop for
    every step of the engine.
    """

    _transport: asyncio.Transport

    def __init__(
        self,
        process: ChildProcess,
        incoming: Any,
        on_message: Callable[[Incoming | ChildError | None], None],
    ) -> None:
        self.pid, self.kill, self._process = process.pid, process.kill, process
        self._on_message = on_message
        self._frames: FrameReader[Incoming | ChildError] = FrameReader(incoming | ChildError)

    async def start(self, first_message: WireMessage) -> None:
        """Hands the socket to the event loop, and tells the child what it is to do."""
        loop = asyncio.get_running_loop()
        self._transport, _ = await loop.create_connection(lambda: self, sock=self._process.socket)
        self.send(first_message)

    def send(self, message: WireMessage) -> None:
        if not self._transport.is_closing():
            self._transport.write(frame(message))

    async def ended(self) -> ChildExit:
        """Waits for the child to end, and says how it did."""
        return await asyncio.to_thread(self._process.wait)

    def data_received(self, data: bytes) -> None:
        for message in self._frames.feed(data):
            self._on_message(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_message(None)
