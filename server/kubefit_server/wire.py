"""Messages between the front and its child processes: MessagePack, each after its length."""

import socket
import struct
from contextlib import suppress
from typing import Any, Generic, TypeVar

import msgspec
from msgspec import Struct

LENGTH = struct.Struct("<I")
Incoming = TypeVar("Incoming")


class Message(Struct, tag=True, array_like=True, gc=False):
    pass


class Start(Message):
    """A child's first message."""

    path: str
    spec: str
    plan: str


class Fatal(Message):
    """The child cannot go on, and starting it again would not help."""

    reason: str


def frame(message: object) -> bytes:
    data = msgspec.msgpack.encode(message)
    return LENGTH.pack(len(data)) + data


class Channel(Generic[Incoming]):
    """A child's end of the socket, which is its standard input. Exits when the front is gone."""

    def __init__(self, incoming: Any) -> None:
        self._socket = socket.socket(fileno=0)
        self._decoder = msgspec.msgpack.Decoder(incoming)
        self.start = msgspec.msgpack.decode(self._frame(), type=Start)

    def receive(self) -> Incoming:
        message: Incoming = self._decoder.decode(self._frame())
        return message

    def waiting(self) -> bool:
        try:
            self._socket.recv(1, socket.MSG_PEEK | socket.MSG_DONTWAIT)
        except BlockingIOError:
            return False
        return True

    def send(self, message: object) -> None:
        try:
            self._socket.sendall(frame(message))
        except ConnectionError:
            raise SystemExit from None

    def _frame(self) -> bytearray:
        return self._read(*LENGTH.unpack(self._read(LENGTH.size)))

    def _read(self, size: int) -> bytearray:
        data = bytearray(size)
        rest = memoryview(data)
        while rest:
            count = 0
            with suppress(ConnectionError):
                count = self._socket.recv_into(rest)
            if not count:
                raise SystemExit
            rest = rest[count:]
        return data
