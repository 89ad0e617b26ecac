"""A pod's report that memory ran out. `correction` has what the next plan learns from it.

The report travels in the container's termination message: a line `shortage {JSON}`, and then a
sentence for people. Any other failure writes the sentence alone.

When a container writes no message, the kubelet gives the end of its log instead. A model's metadata
or a request could put a forged report there, so such an end must never be read as one. It ends with
a line break, and it starts with the server's own first line unless it was cut to 80 lines or to
2,048 bytes. A real report has two lines, is shorter than that, and has no final line break.
"""

import re
from typing import Literal, Self

from pydantic import Field

from kubefit_core.errors import KubefitError
from kubefit_core.record import Record

_LOG_TAIL_BYTES = 2048
_REPORTED = re.compile(r"shortage (\{.*\})\n.+")
_LONGEST_SENTENCE = 1500


class Shortage(Record):
    """Which memory ran out, and by how much if that is known."""

    memory: Literal["host", "gpu"]
    short_bytes: int | None = Field(None, ge=0, lt=1 << 50)
    gpu: int | None = Field(None, ge=0)
    """The index of the card among the plan's."""

    @classmethod
    def told_in(cls, message: str) -> Self | None:
        """Reads the report in a termination message, which must not have been stripped."""
        found = _REPORTED.fullmatch(message)
        if not found or len(message.encode(errors="replace")) >= _LOG_TAIL_BYTES:
            return None
        return cls.parse(found[1])


class ShortageError(KubefitError):
    """A failure that another plan could avoid."""

    def __init__(self, message: str, shortage: Shortage) -> None:
        super().__init__(message)
        self.shortage = shortage


def termination_message(error: KubefitError) -> str:
    """Returns what a container that fails with this error writes as its termination message."""
    line = " ".join(str(error).split()).encode(errors="replace")
    sentence = line[:_LONGEST_SENTENCE].decode(errors="ignore")
    if isinstance(error, ShortageError):
        return f"shortage {error.shortage.to_json()}\n{sentence}"
    return sentence
