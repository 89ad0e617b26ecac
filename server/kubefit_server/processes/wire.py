"""Messages between the front and its child processes: MessagePack, each after its length."""

import select
import socket
import struct
from collections import deque
from typing import Any, Generic, TypeVar, cast

import msgspec
from msgspec import Struct

_LENGTH = struct.Struct("<I")
_READ_BYTES = 1 << 16
Incoming = TypeVar("Incoming")


class Message(Struct, tag=True, array_like=True, gc=False):
    pass


class Start(Message):
    """A child's first message."""

    paths: dict[str, str]
    """Where the files of each role are; see `kubefit_core.files`."""
    spec: str
    plan: str


class Fatal(Message):
    """The child cannot go on, and starting it again would not help."""

    reason: str


def frame(message: object) -> bytes:
    data = msgspec.msgpack.encode(message)
    return _LENGTH.pack(len(data)) + data


class Frames(Generic[Incoming]):
    """Finds the messages in bytes that arrive in any pieces."""

    def __init__(self, incoming: Any) -> None:
        self._decode = msgspec.msgpack.Decoder(incoming).decode
        self._data = bytearray()

    def feed(self, piece: bytes) -> list[Incoming]:
        data, messages = self._data, []
        data += piece
        while len(data) >= _LENGTH.size:
            end = _LENGTH.size + _LENGTH.unpack_from(data)[0]
            if len(data) < end:
                break
            packed = data[_LENGTH.size : end]
            del data[:end]
            messages.append(self._decode(packed))
        return messages


class Channel(Generic[Incoming]):
    """A child's end of the socket, which is its standard input. Exits when the front is gone."""

    def __init__(self, incoming: Any) -> None:
        self._socket = socket.socket(fileno=0)
        self._readable = select.poll()
        self._readable.register(self._socket, select.POLLIN)
        self._frames: Frames[Any] = Frames(Start | incoming)
        self._unread: deque[Incoming] = deque()
        self.start = cast(Start, self.receive())

    def receive(self) -> Incoming:
        while not self._unread:
            try:
                piece = self._socket.recv(_READ_BYTES)
            except ConnectionError:
                raise SystemExit from None
            if not piece:
                raise SystemExit
            self._unread += self._frames.feed(piece)
        return self._unread.popleft()

    def waiting(self) -> bool:
        return bool(self._unread or self._readable.poll(0))

    def send(self, message: object) -> None:
        try:
            self._socket.sendall(frame(message))
        except ConnectionError:
            raise SystemExit from None
