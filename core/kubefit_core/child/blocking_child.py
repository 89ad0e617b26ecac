"""The parent's end of a child, for a parent that has nothing else to do while it waits."""

from contextlib import suppress
from typing import Any, Generic

from kubefit_core.child.channel import Channel, ChannelClosed
from kubefit_core.child.process import ChildExit, ChildProcess
from kubefit_core.child.wire import ChildError, Incoming, WireMessage
from kubefit_core.errors import KubefitError


class BlockingChild(Generic[Incoming]):
    """Talks to a child that sends `incoming` messages, and whose errors are of `error_kind`."""

    def __init__(
        self, process: ChildProcess, incoming: Any, error_kind: type[KubefitError]
    ) -> None:
        self._process = process
        self._channel: Channel[Incoming | ChildError] = Channel(
            process.socket, incoming | ChildError
        )
        self._error_kind = error_kind

    def send(self, message: WireMessage) -> None:
        """Sends the message. If the child has ended, the next `receive` says how."""
        with suppress(ChannelClosed):
            self._channel.send(message)

    def receive(self) -> Incoming | ChildExit:
        """Returns the next message, or how the child ended. Raises an error that the child sent."""
        try:
            message = self._channel.receive()
        except ChannelClosed:
            return self._process.wait()
        if isinstance(message, ChildError):
            raise message.to_exception(self._error_kind)
        return message

    def close(self) -> None:
        """Kills the child, and waits until its memory is free."""
        self._process.kill()
        self._process.wait()
        self._process.socket.close()
