"""A pod's report that memory ran out. `correction` has what is learnt from it."""

import re
from typing import Literal, Self

from pydantic import Field, ValidationError

from kubefit_core.errors import KubefitError
from kubefit_core.record import Record

# A termination message is one line, or a report and then one line. In place of none the kubelet
# gives the log's end, which others can write to. But that ends with a line break, and starts with
# the server's own first line unless it was cut to 80 lines or to this many bytes.
_LOG_TAIL_BYTES = 2048
_REPORTED = re.compile(r"shortage (\{.*\})\n.+")
_LONGEST_SENTENCE = 1500


class Shortage(Record):
    memory: Literal["host", "gpu"]
    short_bytes: int | None = Field(None, ge=0, lt=1 << 50)
    gpu: int | None = Field(None, ge=0)
    """Which of the plan's cards."""

    @classmethod
    def told_in(cls, message: str) -> Self | None:
        """Takes a container's termination message as it is, unstripped."""
        found = _REPORTED.fullmatch(message)
        if not found or len(message.encode(errors="replace")) >= _LOG_TAIL_BYTES:
            return None
        try:
            return cls.model_validate_json(found[1])
        except ValidationError:
            return None


class ShortageError(KubefitError):
    """A failure that another plan could avoid."""

    def __init__(self, message: str, shortage: Shortage) -> None:
        super().__init__(message)
        self.shortage = shortage


def termination_message(error: KubefitError) -> str:
    """Its last line is for people."""
    line = " ".join(str(error).split()).encode(errors="replace")
    sentence = line[:_LONGEST_SENTENCE].decode(errors="ignore")
    if isinstance(error, ShortageError):
        return f"shortage {error.shortage.to_json()}\n{sentence}"
    return sentence
