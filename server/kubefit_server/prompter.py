"""The front's end of the prompt process."""

import asyncio

from kubefit_core.errors import KubefitError
from kubefit_server.child import Child
from kubefit_server.errors import ApiError, invalid, unavailable
from kubefit_server.prompt.messages import Described, Prepared, Question, Refused
from kubefit_server.wire import Fatal, Start

_SECONDS = 30

Reply = Described | Prepared | Refused | Fatal


class Prompter:
    def __init__(self, start: Start) -> None:
        self.process: Child[Reply] | None = None
        self._start = start
        self._turn = asyncio.Lock()
        # Replies still to come for requests that have gone.
        self._unread = 0

    async def start(self) -> Described:
        self.stop()
        process: Child[Reply] = await Child.spawn(
            "kubefit_server.prompt", self._start, Reply, CUDA_VISIBLE_DEVICES=""
        )
        self.process, self._unread = process, 1
        reply = await process.receive()
        self._unread = 0
        if isinstance(reply, Described):
            return reply
        self.stop()
        reason = reply.reason if isinstance(reply, Fatal) else " ".join(process.last_words)
        raise KubefitError(f"The model's tokenizer could not be loaded: {reason}")

    def stop(self) -> None:
        if self.process:
            self.process.kill()
            self.process = None

    async def prepare(self, question: Question) -> Prepared:
        async with self._turn:
            # The first death may be an earlier request's doing, or nobody's.
            reply = await self._ask(question) or await self._ask(question)
        if isinstance(reply, Prepared):
            return reply
        if isinstance(reply, Refused):
            raise ApiError(400, reply.code, reply.message, reply.param)
        raise _too_heavy()

    async def _ask(self, question: Question) -> Reply | None:
        try:
            if not self.process:
                await self.start()
            assert self.process
            self.process.send(question)
            self._unread += 1
            async with asyncio.timeout(_SECONDS):
                while (reply := await self.process.receive()) and self._unread > 1:
                    self._unread -= 1
        except KubefitError as error:
            raise unavailable(str(error)) from None
        except OverflowError:
            raise invalid("The request holds an integer that does not fit 64 bits.") from None
        except TimeoutError:
            self.stop()
            raise _too_heavy() from None
        self._unread = 0
        if not reply:
            self.stop()
        return reply


def _too_heavy() -> ApiError:
    message = "Turning this request into tokens took too much time or memory. Send less at once."
    return ApiError(413, "request_too_large", message)
