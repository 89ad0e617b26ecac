"""Both parents, with a real child."""

import asyncio
import signal
from contextlib import closing

import pytest

from kubefit_core.child.async_child import AsyncChild
from kubefit_core.child.channel import BlockingChild
from kubefit_core.child.process import ChildProcess
from kubefit_core.child.wire import Pickled
from kubefit_core.sources import SourceError

ECHO = """
import os, sys
from kubefit_core.child.channel import channel_to_parent
from kubefit_core.child.wire import Pickled
from kubefit_core.errors import KubefitError

with channel_to_parent(Pickled) as channel:
    while True:
        message = channel.receive()
        if message.data == b"fail":
            raise KubefitError("it cannot be done")
        if message.data == b"die":
            print("x" * 100_000, "goodbye", "", sep="\\n", file=sys.stderr, flush=True)
            os.kill(os.getpid(), 9)
        channel.send(message)
"""


@pytest.fixture(autouse=True)
def echo_module(tmp_path, monkeypatch):
    (tmp_path / "echo.py").write_text(ECHO)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")


def test_a_blocking_parent_gets_replies_and_then_an_error():
    with closing(BlockingChild(ChildProcess("echo"), Pickled, SourceError)) as child:
        child.send(Pickled(b"x" * (1 << 20)))
        assert child.receive().data == b"x" * (1 << 20)
        child.send(Pickled(b"fail"))
        with pytest.raises(SourceError, match="it cannot be done"):
            child.receive()


@pytest.mark.parametrize("quiet", [False, True])
def test_a_death_comes_with_its_last_words(quiet, capfd):
    with closing(BlockingChild(ChildProcess("echo", quiet=quiet), Pickled, SourceError)) as child:
        child.send(Pickled(b"die"))
        exit = child.receive()
        child.send(Pickled(b"anyone?"))
        assert child.receive() == exit
    assert exit.status == -signal.SIGKILL
    assert str(exit) == f"it ended with SIGKILL, saying: {'x' * 300} goodbye"
    assert ("goodbye" in capfd.readouterr().err) != quiet


def test_a_child_ends_quietly_with_its_parent():
    process = ChildProcess("echo")
    process.socket.close()
    assert process.wait() == (0, [])


def test_an_async_parent_gets_replies_an_error_and_the_end():
    async def talk():
        replies = asyncio.Queue()
        child = AsyncChild(ChildProcess("echo"), Pickled, replies.put_nowait)
        await child.start(Pickled(b"hello"))
        child.send(Pickled(b"fail"))
        assert (await replies.get()).data == b"hello"
        assert str((await replies.get()).to_exception()) == "it cannot be done"
        assert await replies.get() is None
        assert (await child.ended()).status == 0

    asyncio.run(talk())
