"""The front's end of the prompt process, which is given one command at a time.

A command that takes too long, or that kills the process, costs only its own request: the process is
started again for the next one.
"""

import asyncio
from contextlib import suppress

from kubefit_core.child.async_child import AsyncChild
from kubefit_core.child.wire import ChildError
from kubefit_core.errors import KubefitError
from kubefit_core.http.errors import ApiError, invalid, unavailable
from kubefit_server.processes.spawning import spawn
from kubefit_server.prompt.messages import (
    CheckJson,
    ModelDescription,
    Prepared,
    PromptCommand,
    PromptFailed,
)
from kubefit_server.start_message import StartMessage

_REPLY_SECONDS = 30

PromptReply = ModelDescription | Prepared | PromptFailed


class PromptClient:
    """Turns requests into tokens, by way of the prompt process."""

    def __init__(self, start: StartMessage) -> None:
        self.process: AsyncChild[PromptReply] | None = None
        self._start = start
        self._one_at_a_time = asyncio.Lock()
        self._replies: asyncio.Queue[PromptReply | ChildError | None] = asyncio.Queue()
        self._reply_due = False
        """It stays true if the request that was waiting is cancelled."""

    async def start(self) -> ModelDescription:
        """Starts a new process, and raises KubefitError if that cannot read the model."""
        self.stop()
        replies = self._replies = asyncio.Queue()  # with nothing of the last process in it
        process: AsyncChild[PromptReply] = AsyncChild(
            spawn("prompt"), PromptReply, replies.put_nowait
        )
        await process.start(self._start)
        self.process, self._reply_due = process, True
        reply = await replies.get()
        self._reply_due = False
        if isinstance(reply, ModelDescription):
            return reply
        self.stop()
        if isinstance(reply, ChildError):
            raise reply.to_exception()
        last_words = " ".join((await process.ended()).last_words)
        raise KubefitError(f"The model's tokenizer could not be loaded: {last_words}")

    def stop(self) -> None:
        if self.process:
            self.process.kill()
        self.process, self._reply_due = None, False

    async def prepare(self, command: PromptCommand) -> Prepared:
        """Returns the command's tokens, or raises ApiError."""
        async with self._one_at_a_time:
            # The first death may be an earlier request's doing, or nobody's.
            reply = await self._ask(command) or await self._ask(command)
        if isinstance(reply, Prepared):
            return reply
        if isinstance(reply, PromptFailed):
            raise ApiError(reply.status, reply.code, reply.message, reply.param)
        raise _too_heavy(command)

    async def _ask(self, command: PromptCommand) -> PromptReply | ChildError | None:
        """Returns the reply, or None if the process died."""
        if self._reply_due:  # to a request that has gone, so it is read and dropped
            with suppress(TimeoutError):
                await self._next_reply()
        try:
            if not self.process:
                await self.start()
            assert self.process
            self.process.send(command)
            self._reply_due = True
            return await self._next_reply()
        except KubefitError as error:
            raise unavailable(str(error)) from None
        except OverflowError:
            raise invalid("The request holds an integer that does not fit 64 bits.") from None
        except TimeoutError:
            raise _too_heavy(command) from None

    async def _next_reply(self) -> PromptReply | ChildError | None:
        try:
            async with asyncio.timeout(_REPLY_SECONDS):
                reply = await self._replies.get()
        except TimeoutError:
            self.stop()
            raise
        self._reply_due = False
        if not reply:
            self.stop()
        return reply


def _too_heavy(command: PromptCommand) -> ApiError:
    message = "Turning this request into tokens took too much time or memory. Send less at once."
    if isinstance(command, CheckJson):
        message = "Checking the answer took too much time or memory. Simplify its schema."
    return ApiError(413, "request_too_large", message)
