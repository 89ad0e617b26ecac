"""The front's end of a child process."""

import asyncio
import os
import signal
import socket
import sys
from collections import deque
from contextlib import suppress
from typing import Any, Generic, Self

import msgspec

from kubefit_server.wire import LENGTH, Incoming, Start, frame

_ENVIRONMENT = {
    # numpy's BLAS is not used, and would start a thread for each core of the node.
    "OPENBLAS_NUM_THREADS": "1",
    # Left to adapt, glibc keeps up to 64 MiB of freed memory in each of its arenas.
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_MMAP_THRESHOLD_": str(4 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(8 << 20),
}


class Child(Generic[Incoming]):
    def __init__(
        self,
        process: asyncio.subprocess.Process,
        streams: tuple[asyncio.StreamReader, asyncio.StreamWriter],
        incoming: Any,
    ) -> None:
        self.pid = process.pid
        self.last_words: deque[str] = deque(maxlen=12)
        self._process = process
        self._reader, self._writer = streams
        self._decoder = msgspec.msgpack.Decoder(incoming)
        self._size = 0
        self._logging = asyncio.create_task(self._pass_on_log())

    @classmethod
    async def spawn(cls, module: str, start: Start, incoming: Any, **environment: str) -> Self:
        ours, theirs = socket.socketpair()
        with theirs:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", module),
                stdin=theirs.fileno(),
                stderr=asyncio.subprocess.PIPE,
                env=_ENVIRONMENT | os.environ | environment,
                start_new_session=True,  # Ctrl-C is the front's to handle
            )
        child = cls(process, await asyncio.open_connection(sock=ours), incoming)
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

    def kill(self) -> None:
        with suppress(ProcessLookupError):
            self._process.kill()

    async def ended(self) -> str:
        """Waits for the child to end, and says how it did."""
        code = await self._process.wait()
        await self._logging
        self._writer.close()
        return signal.Signals(-code).name if code < 0 else f"exit status {code}"

    async def _pass_on_log(self) -> None:
        assert self._process.stderr is not None
        async for data in self._process.stderr:
            line = data.decode(errors="replace").rstrip()
            self.last_words.append(line[:300])
            print(line, file=sys.stderr, flush=True)
