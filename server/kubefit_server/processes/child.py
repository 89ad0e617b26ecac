"""The front's end of a child process."""

import asyncio
import signal
import socket
import subprocess
import sys
from collections import deque
from collections.abc import Callable
from typing import Any, Generic, Self

from kubefit_server.processes.spawning import Role, Spawned, spawn
from kubefit_server.processes.wire import Frames, Incoming, Start, frame


class Child(asyncio.Protocol, Generic[Incoming]):
    """`on_message` is called with each message as it comes, and with None once the child has died.

    A task that read them would cost a turn of the event loop for every step of the engine.
    """

    _transport: asyncio.Transport

    def __init__(
        self, spawned: Spawned, incoming: Any, on_message: Callable[[Incoming | None], None]
    ) -> None:
        self.pid = spawned.process.pid
        self.kill = spawned.process.kill
        self.last_words: deque[str] = deque(maxlen=12)
        self._on_message = on_message
        self._frames: Frames[Incoming] = Frames(incoming)
        self._status = asyncio.create_task(self._follow(spawned.process, spawned.log))

    @classmethod
    async def start(
        cls, role: Role, start: Start, incoming: Any, on_message: Callable[[Incoming | None], None]
    ) -> Self:
        spawned = spawn(role)
        child = cls(spawned, incoming, on_message)
        loop = asyncio.get_running_loop()
        child._transport, _ = await loop.create_connection(lambda: child, sock=spawned.messages)
        child.send(start)
        return child

    def send(self, message: object) -> None:
        if not self._transport.is_closing():
            self._transport.write(frame(message))

    def data_received(self, data: bytes) -> None:
        for message in self._frames.feed(data):
            self._on_message(message)

    def connection_lost(self, exc: Exception | None) -> None:
        self._on_message(None)

    async def ended(self) -> str:
        """Waits for the child to end, and says how it did."""
        code = await self._status
        return signal.Signals(-code).name if code < 0 else f"exit status {code}"

    async def _follow(self, process: "subprocess.Popen[bytes]", log: socket.socket) -> int:
        lines, writer = await asyncio.open_connection(sock=log)
        async for data in lines:
            line = data.decode(errors="replace").rstrip()
            self.last_words.append(line[:300])
            print(line, file=sys.stderr, flush=True)
        writer.close()
        return await asyncio.to_thread(process.wait)
