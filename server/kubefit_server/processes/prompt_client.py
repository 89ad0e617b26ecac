"""The front's end of the prompt process."""

import asyncio
from contextlib import suppress
from typing import Any

from kubefit_core.errors import KubefitError
from kubefit_core.http.errors import ApiError, invalid, unavailable
from kubefit_server.processes.child import Child
from kubefit_server.processes.wire import Fatal, Start
from kubefit_server.prompt.messages import (
    CheckJson,
    ModelDescription,
    Prepared,
    PromptCommand,
    PromptFailed,
)

_SECONDS = 30

Reply = ModelDescription | Prepared | PromptFailed | Fatal


class PromptClient:
    def __init__(self, start: Start) -> None:
        self.process: Child[Reply] | None = None
        self._start = start
        self._turn = asyncio.Lock()
        self._replies: asyncio.Queue[Reply | None] = asyncio.Queue()
        self._unread = False  # a reply is due for a request that has gone

    async def start(self) -> ModelDescription:
        self.stop()
        replies = self._replies = asyncio.Queue()  # with nothing of the last process in it
        process: Child[Reply] = await Child.start("prompt", self._start, Reply, replies.put_nowait)
        self.process, self._unread = process, True
        reply = await replies.get()
        self._unread = False
        if isinstance(reply, ModelDescription):
            return reply
        self.stop()
        crashed = f"The model's tokenizer could not be loaded: {' '.join(process.last_words)}"
        raise KubefitError(reply.reason if isinstance(reply, Fatal) else crashed)

    def stop(self) -> None:
        if self.process:
            self.process.kill()
        self.process, self._unread = None, False

    async def prepare(self, question: PromptCommand) -> Prepared:
        async with self._turn:
            # The first death may be an earlier request's doing, or nobody's.
            reply = await self._ask(question) or await self._ask(question)
        if isinstance(reply, Prepared):
            return reply
        if isinstance(reply, PromptFailed):
            raise ApiError(reply.status, reply.code, reply.message, reply.param)
        raise _too_heavy(question)

    async def check(self, schema: dict[str, Any], text: str, subject: str) -> None:
        """Raises an error unless `text` is JSON that meets the schema."""
        await self.prepare(CheckJson(schema, text, subject))

    async def _ask(self, question: PromptCommand) -> Reply | None:
        if self._unread:
            with suppress(TimeoutError):
                await self._reply()
        try:
            if not self.process:
                await self.start()
            assert self.process
            self.process.send(question)
            self._unread = True
            return await self._reply()
        except KubefitError as error:
            raise unavailable(str(error)) from None
        except OverflowError:
            raise invalid("The request holds an integer that does not fit 64 bits.") from None
        except TimeoutError:
            raise _too_heavy(question) from None

    async def _reply(self) -> Reply | None:
        try:
            async with asyncio.timeout(_SECONDS):
                reply = await self._replies.get()
        except TimeoutError:
            self.stop()
            raise
        self._unread = False
        if not reply:
            self.stop()
        return reply


def _too_heavy(question: PromptCommand) -> ApiError:
    message = "Turning this request into tokens took too much time or memory. Send less at once."
    if isinstance(question, CheckJson):
        message = "Checking the answer took too much time or memory. Simplify its schema."
    return ApiError(413, "request_too_large", message)
