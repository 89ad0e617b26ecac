"""Runs a download in a child process, so that its libraries and buffers leave with it."""

from collections.abc import Callable, Sequence
from contextlib import closing

from kubefit_core.child.channel import BlockingChild
from kubefit_core.child.process import ChildExit, ChildProcess
from kubefit_core.child.wire import WireMessage
from kubefit_core.files import ModelFile
from kubefit_core.sources.naming import SourceError


class DownloadFiles(WireMessage):
    """The parent's only message: the JSON of each file to fetch."""

    files: list[str]


class BytesDownloaded(WireMessage):
    """The bytes so far, of all the files together."""

    done_bytes: int


def run(files: Sequence[ModelFile], report: Callable[[int], None]) -> None:
    """Reports the bytes done until the files are in the cache, or raises SourceError."""
    process = ChildProcess("kubefit_core.sources")
    with closing(BlockingChild[BytesDownloaded](process, BytesDownloaded, SourceError)) as child:
        child.send(DownloadFiles([file.to_json() for file in files]))
        while not isinstance(reply := child.receive(), ChildExit):
            report(reply.done_bytes)
    if reply.status:
        raise SourceError(f"the download ended with status {reply.status}; try again to resume it")
