"""The engine's last message when memory ran out."""

from typing import Self

from kubefit_core.shortage import Shortage, ShortageError
from kubefit_server.processes.wire import Message


class Short(Message):
    reason: str
    shortage: str

    @classmethod
    def of(cls, error: ShortageError) -> Self:
        return cls(str(error), error.shortage.to_json())

    def error(self) -> ShortageError:
        return ShortageError(self.reason, Shortage.model_validate_json(self.shortage))
