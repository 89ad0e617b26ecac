import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefit_core.child.wire import ChildError, FrameReader, WireMessage, frame
from kubefit_core.errors import KubefitError
from kubefit_core.shortage import Shortage, ShortageError
from kubefit_core.sources import SourceError


class Data(WireMessage):
    id: int
    content: bytes


class Stop(WireMessage):
    id: int


@given(st.lists(st.binary(max_size=300), max_size=5), st.integers(1, 700))
def test_messages_arrive_whole_however_their_bytes_are_cut(contents, size):
    sent = [Data(*each) for each in enumerate(contents)]
    data, frames = b"".join(map(frame, sent)), FrameReader(Data)
    pieces = [data[at : at + size] for at in range(0, len(data), size)]
    assert [message for piece in pieces for message in frames.feed(piece)] == sent


def test_a_message_that_cannot_be_read_does_not_hold_up_the_next():
    frames = FrameReader(Stop)
    with pytest.raises(ValueError, match="Data"):
        frames.feed(frame(Data(1, b"")))
    assert frames.feed(frame(Stop(2))) == [Stop(2)]


def crossed(error):
    [message] = FrameReader(ChildError).feed(frame(ChildError.of(error)))
    return message.to_exception(SourceError)


def test_an_error_arrives_as_the_kind_that_the_parent_names():
    error = crossed(KubefitError("no such file"))
    assert (type(error), str(error)) == (SourceError, "no such file")


def test_a_shortage_arrives_whole():
    shortage = Shortage(memory="gpu", short_bytes=5, gpu=1)
    error = crossed(ShortageError("GPU 1 is full", shortage))
    assert (type(error), str(error), error.shortage) == (ShortageError, "GPU 1 is full", shortage)


def test_an_error_may_name_a_file_that_is_not_utf_8():
    assert str(crossed(KubefitError("cannot read caf\udce9"))) == "cannot read caf\\udce9"
