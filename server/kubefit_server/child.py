"""The front's end of a child process."""

import asyncio
import signal
import socket
import subprocess
import sys
from collections import deque
from typing import Any, Generic, Self

import msgspec

from kubefit_server.spawning import Role, spawn
from kubefit_server.wire import LENGTH, Incoming, Start, frame


class Child(Generic[Incoming]):
    def __init__(
        self,
        process: "subprocess.Popen[bytes]",
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        log: socket.socket,
        incoming: Any,
    ) -> None:
        self.pid = process.pid
        self.kill = process.kill
        self.last_words: deque[str] = deque(maxlen=12)
        self._reader, self._writer = streams
        self._decoder = msgspec.msgpack.Decoder(incoming)
        self._size = 0
        self._status = asyncio.create_task(self._follow(process, log))

    @classmethod
    async def start(cls, role: Role, start: Start, incoming: Any) -> Self:
        process, messages, log = spawn(role)
        child = cls(process, await asyncio.open_connection(sock=messages), log, incoming)
        child.send(start)
        return child

    def send(self, message: object) -> None:
        if not self._writer.is_closing():
            self._writer.write(frame(message))

    async def receive(self) -> Incoming | None:
        """None once the child has died. Cancelling it loses nothing."""
        try:
            if not self._size:
                (self._size,) = LENGTH.unpack(await self._reader.readexactly(LENGTH.size))
            data, self._size = await self._reader.readexactly(self._size), 0
        except (asyncio.IncompleteReadError, ConnectionError):
            return None
        message: Incoming = self._decoder.decode(data)
        return message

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
        status = await asyncio.to_thread(process.wait)
        self._writer.close()
        return status
