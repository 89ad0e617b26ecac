"""Where the server stands: loading, serving or draining."""

import asyncio
import logging
import os
import time
from pathlib import Path

from kubefit_core import gguf_header, sources
from kubefit_core.files import Role
from kubefit_core.http.errors import unavailable
from kubefit_core.memory.limits import queue_bytes
from kubefit_core.plan import Plan
from kubefit_core.sources.naming import is_remote
from kubefit_core.spec import ModelSpec
from kubefit_server.api.activity import Usage
from kubefit_server.metrics.counters import ServerMetrics
from kubefit_server.metrics.nvml import GpuWatch
from kubefit_server.processes.engine_client import EngineClient
from kubefit_server.processes.prompt_client import PromptClient
from kubefit_server.processes.termination import until_oom_kill
from kubefit_server.requests.memory_budget import Budget
from kubefit_server.requests.served_model import Model
from kubefit_server.start_message import StartMessage
from kubefit_server.threads import in_background

log = logging.getLogger("kubefit")


class State:
    def __init__(self, name: str, spec: ModelSpec, plan: Plan) -> None:
        self.name, self.spec, self.plan = name, spec, plan
        self.metrics = ServerMetrics(name)
        self.gpus = GpuWatch()
        self.budget = Budget(queue_bytes(plan, 0))
        self.requests = 0
        self.usage = Usage()
        self.draining = False
        self.closed: str | None = None
        """Why new requests are refused."""
        self.supervisor: EngineClient | None = None
        self._prompter: PromptClient | None = None
        self._model: Model | None = None
        self._activity = "starting"
        self._download_seconds: float | None = None

    @property
    def up(self) -> bool:
        return bool(self._model and self._model.supervisor.ready) and not self.gpus.lost

    @property
    def unready(self) -> str | None:
        if self.draining:
            return "shutting down"
        if self.gpus.lost:
            return "a GPU has fallen off the bus"
        if not self._model:
            return self._activity
        return None if self.up else "restarting the engine"

    @property
    def model(self) -> Model:
        if self.closed:
            raise unavailable(self.closed)
        if not self._model:
            raise unavailable(f"{self.name} is not ready yet: {self._activity}.")
        return self._model

    @property
    def loaded(self) -> Model | None:
        return self._model

    def load_seconds(self) -> dict[str, float | None]:
        ready = self.supervisor.ready if self.supervisor else None
        engine = {"load": ready.load_seconds, "verify": ready.verify_seconds} if ready else {}
        return {"download": self._download_seconds, **engine}

    def pids(self) -> list[int]:
        children = (
            self.supervisor and self.supervisor.engine,
            self._prompter and self._prompter.process,
        )
        return [os.getpid(), *(child.pid for child in children if child)]

    async def run(self) -> None:
        """Ends only by raising KubefitError."""
        if self.plan.gpus:
            self.gpus.start()
        began = time.monotonic()
        paths = await in_background(self._download)
        self._download_seconds = time.monotonic() - began
        self._announce("verifying the plan and loading the model")
        start = StartMessage(
            {role: str(path) for role, path in paths.items()},
            self.spec.to_json(),
            self.plan.to_json(),
        )
        supervisor = self.supervisor = EngineClient(start, self.metrics)
        prompter = self._prompter = PromptClient(start)

        async def open_when_loaded() -> None:
            metadata = (await in_background(lambda: gguf_header.read(paths["model"]))).metadata
            described = await prompter.start()
            ready = await supervisor.first_ready
            self.budget.size = queue_bytes(self.plan, ready.embedding_length)
            self._model = Model(
                name=self.name,
                spec=self.spec,
                plan=self.plan,
                metadata=metadata,
                described=described,
                prompter=prompter,
                supervisor=supervisor,
                metrics=self.metrics,
                embedding_length=ready.embedding_length,
                loaded_at=time.time(),
            )
            self.usage.restart_clock()
            log.info("%s is ready (verified in %.1f s)", self.name, ready.verify_seconds)

        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(supervisor.run())
                tasks.create_task(until_oom_kill())
                tasks.create_task(open_when_loaded())
        except ExceptionGroup as group:
            raise group.exceptions[0] from None
        finally:
            prompter.stop()

    def _download(self) -> dict[Role, Path]:
        if not any(map(is_remote, self.plan.files)):
            return sources.download_all(self.plan.files)
        from kubefit_core.sources import progress

        with progress.shown(lambda line: log.info("%s: %s", self.name, line)) as show:

            def report(done: int, total: int) -> None:
                self._activity = progress.line(done, total)
                show(done, total)

            return sources.download_all(self.plan.files, report)

    def _announce(self, activity: str) -> None:
        if activity != self._activity:
            self._activity = activity
            log.info("%s: %s", self.name, activity)
