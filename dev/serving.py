"""`kubefit serve` as a child process on a free loopback port, for tests and benchmarks."""

import contextlib
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self, TypeVar

import httpx2
import psutil
from prometheus_client.parser import text_string_to_metric_families

from kubefit_core import pod
from kubefit_core.offer import Offer
from kubefit_core.plan import Plan
from kubefit_core.planner import plan_on
from kubefit_core.spec import ModelSpec

T = TypeVar("T")
_START_SECONDS = 600


def eventually(read: Callable[[], T | None], seconds: float = 120) -> T:
    """Calls `read` until it returns something true. A costly one is called less often."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if value := read():
            return value
        if began > deadline:
            raise TimeoutError(f"{read} was still {value!r} after {seconds} s")
        time.sleep(min(max(0.01, 3 * (time.monotonic() - began)), 0.5))


def cpu_plan(spec: ModelSpec) -> Plan:
    plan = plan_on(spec, [Offer(id="cpu")])
    assert isinstance(plan, Plan), plan
    return plan


def process_memory(pid: int) -> dict[str, int]:
    """The sizes in the kernel's `status` of a process, in bytes."""
    status = Path(f"/proc/{pid}/status").read_text()
    return {name: 1024 * int(kib) for name, kib in re.findall(r"(\w+):\s+(\d+) kB", status)}


class Server:
    def __init__(
        self, *arguments: object, launcher: Sequence[object] = (), **environment: str
    ) -> None:
        """`launcher` is a command that goes on to execute its arguments."""
        self._folder = tempfile.TemporaryDirectory()
        self._log = Path(self._folder.name, "log")
        self.termination_log = Path(self._folder.name, "termination-log")
        environment[pod.TERMINATION_LOG_ENV] = str(self.termination_log)
        command = [*launcher, sys.executable, "-m", "kubefit_cli", "serve", "--port", 0, *arguments]
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                list(map(str, command)), stdout=log, stderr=log, env=os.environ | environment
            )
        self.url = self.logged(r"Listening on (\S+)")[1]
        limits = httpx2.Limits(max_connections=None)
        self.http = httpx2.Client(base_url=self.url, timeout=300, trust_env=False, limits=limits)

    @classmethod
    def as_pod(cls, name: str, spec: ModelSpec, plan: Plan, **more: Any) -> Self:
        given = {pod.NAME_ENV: name, pod.SPEC_ENV: spec.to_json(), pod.PLAN_ENV: plan.to_json()}
        return cls(**given, **more)

    @property
    def log(self) -> str:
        return self._log.read_text()

    def logged(self, pattern: str) -> re.Match[str]:
        def search() -> re.Match[str] | None:
            ended = self.process.poll() is not None
            if not (found := re.search(pattern, self.log)) and ended:
                raise RuntimeError(f"kubefit serve ended:\n{self.log}")
            return found

        return eventually(search, _START_SECONDS)

    def ready(self) -> Self:
        self.logged("is ready")
        eventually(lambda: self.http.get("/readyz").is_success)
        return self

    def child(self, name: str) -> psutil.Process:
        """`engine` or `prompt`."""

        def find() -> psutil.Process | None:
            for child in psutil.Process(self.process.pid).children():
                with contextlib.suppress(psutil.Error):
                    if f"kubefit_server.{name}" in child.cmdline():
                        return child
            return None

        return eventually(find)

    def metric(self, name: str, **labels: str) -> float | None:
        """The sum of the matching series."""
        values = [
            sample.value
            for family in text_string_to_metric_families(self.http.get("/metrics").text)
            for sample in family.samples
            if sample.name == f"kubefit_{name}" and labels.items() <= sample.labels.items()
        ]
        return sum(values) if values else None

    def peak_bytes(self) -> int:
        """The sum of each process's highest resident memory, less the files that it maps."""
        front = psutil.Process(self.process.pid)
        readings = [process_memory(process.pid) for process in (front, *front.children())]
        return sum(each["VmHWM"] - each["RssFile"] for each in readings)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.http.close()
        children = []
        with contextlib.suppress(psutil.NoSuchProcess):
            if self.process.poll() is None:
                children = psutil.Process(self.process.pid).children()
        self.process.kill()
        self.process.wait()
        for child in children:  # a busy engine would hold its memory until its step had ended
            with contextlib.suppress(psutil.NoSuchProcess):
                child.kill()
        self._folder.cleanup()
