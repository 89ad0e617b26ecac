"""Runs a download in a child process, so that its libraries and buffers leave with it."""

import json
import subprocess
import sys
from collections.abc import Sequence

from kubefit_core.files import ModelFile
from kubefit_core.sources.naming import Progress, SourceError


def run(files: Sequence[ModelFile], progress: Progress) -> None:
    total, pipe = sum(file.size for file in files), subprocess.PIPE
    command = [sys.executable, "-P", "-m", "kubefit_core.sources"]
    # A session of its own, since Ctrl-C is the parent's to handle. It ends when its input does.
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as child:
        assert child.stdin and child.stdout
        child.stdin.write(json.dumps([file.to_dict() for file in files]).encode() + b"\n")
        child.stdin.flush()
        for line in child.stdout:
            report = json.loads(line)
            if "error" in report:
                raise SourceError(report["error"])
            progress(report["done"], total)
        if status := child.wait():
            raise SourceError(f"the download ended with status {status}; try again to resume it")
