"""The planner's end of the child process that makes dry runs.

llama.cpp aborts on much bad input, and its libraries are too heavy to keep in the caller.
"""

import os
import pickle
import re
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, Self

from kubefit_core.errors import KubefitError
from kubefit_core.gguf_header import MAX_ITEMS, Header
from kubefit_core.memory.dry_run import Kernels, Measurement, ModelTraits, UnsupportedError
from kubefit_core.offer import Gpu
from kubefit_core.plan import Layout


class DryRunner:
    """Starts at once, so that its imports overlap with fetching the header."""

    def __init__(self) -> None:
        if sys.platform != "linux":
            raise KubefitError("the engine needs Linux; run kubefit's CPU image, or under WSL")
        self._headers: Sequence[Header] = ()
        self._measured: dict[tuple[Layout, tuple[Kernels, ...]], Measurement] = {}
        self._start()

    def inspect(self, headers: Sequence[Header]) -> ModelTraits:
        _check(headers[0])
        traits: ModelTraits = self._call("inspect", headers)
        self._headers = headers
        return traits

    def measure(self, layout: Layout, kernels: tuple[Kernels, ...]) -> Measurement:
        if (layout, kernels) not in self._measured:
            if self._process.returncode is not None:  # the last settings aborted it
                self._stop()
                self._start()
                self.inspect(self._headers)
            self._measured[layout, kernels] = self._call("measure", layout, kernels)
        return self._measured[layout, kernels]

    def gpus(self) -> list[Gpu]:
        found: list[Gpu] = self._call("gpus")
        return found

    def cuda_failure(self) -> str | None:
        failure: str | None = self._call("cuda_failure")
        return failure

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stop()

    def _start(self) -> None:
        self._log = os.fdopen(os.memfd_create("dry-run-log"), "w+", errors="replace")
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "kubefit_core.llama.dry"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        )

    def _stop(self) -> None:
        with suppress(BrokenPipeError), self._log, self._process:
            self._process.kill()

    def _call(self, method: str, *arguments: object) -> Any:
        assert self._process.stdin and self._process.stdout
        try:
            pickle.dump((method, arguments), self._process.stdin)
            self._process.stdin.flush()
            answer = pickle.load(self._process.stdout)
        except (EOFError, BrokenPipeError):
            raise self._death() from None
        if isinstance(answer, KubefitError):
            raise answer
        return answer

    def _death(self) -> KubefitError:
        status = self._process.wait()
        self._log.seek(0)
        last = re.sub(r"^\S*/", "", (self._log.read().strip().splitlines() or ["no message"])[-1])
        if status in (-6, -8, -11):  # SIGABRT, SIGFPE, SIGSEGV: the same input would do it again
            return UnsupportedError(f"llama.cpp cannot load the model: it crashed ({last})")
        advice = "give planning more memory" if status == -9 else "check the installation"
        return KubefitError(f"the dry run ended with status {status} ({last}); {advice}")


def _check(header: Header) -> None:
    """Refusals that llama.cpp would make obscurely, or only after filling memory."""
    if header.architecture == "clip" or header.metadata.get("general.type") == "mmproj":
        raise UnsupportedError(
            "this file is a multimodal projector (mmproj), not a model; name the model's own file"
        )
    if header.metadata.get("general.type") == "adapter":
        raise UnsupportedError("this file is a LoRA adapter; merge it into its model first")
    size = header.metadata.get(f"{header.architecture}.vocab_size", 0)
    if isinstance(size, int) and size > MAX_ITEMS:
        raise UnsupportedError(
            f"the model claims a vocabulary of {size:,} tokens and the limit is {MAX_ITEMS:,}; "
            "use another copy of it"
        )
