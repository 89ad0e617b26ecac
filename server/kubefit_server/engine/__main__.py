"""Verify the plan, load, warm_up, then step for as long as there is work."""

import gc
import time
from pathlib import Path
from typing import Any, Protocol

from kubefit_core.child.channel import Channel, channel_to_parent
from kubefit_core.child.wire import ChildError
from kubefit_core.errors import KubefitError
from kubefit_core.llama import exhaustion
from kubefit_core.llama.load import load
from kubefit_core.llama.runner import Runner
from kubefit_core.plan import Plan
from kubefit_core.planner import verify
from kubefit_core.shortage import ShortageError
from kubefit_server.engine.embedding import EmbeddingWorker
from kubefit_server.engine.generation import GenerationWorker
from kubefit_server.engine.messages import Cancel, Command, Event, Ready, StepReport
from kubefit_server.engine.step_cost import StepCost
from kubefit_server.engine.warmup import warm_up
from kubefit_server.start_message import StartMessage

# Steps that are quicker than this share a report, since each wakes the front and every stream.
_REPORT_SECONDS = 0.003


class Work(Protocol):
    @property
    def busy(self) -> bool: ...
    def add(self, order: Any) -> None: ...
    def remove(self, id: int) -> None: ...
    def schedule(self) -> list[Event]: ...
    def run(self) -> list[Event]: ...
    def report(self, events: list[Event]) -> StepReport: ...


def prepare(channel: Channel[Command], start: StartMessage) -> Work:
    path = Path(start.paths["model"])
    plan = Plan.model_validate_json(start.plan)
    began = time.monotonic()
    devices = verify.check(path, plan)
    checked_at = time.monotonic()
    loaded = load(path, plan, devices, threads=plan.cpu)
    runner = Runner(loaded)
    loading = time.monotonic() - checked_at
    timings = warm_up(runner, plan)
    host, gpus = loaded.breakdown()
    seconds = loading, time.monotonic() - began - loading
    channel.send(Ready([host, *gpus], runner.embedding_length, *seconds))
    return (
        EmbeddingWorker(runner, plan)
        if plan.task == "embed"
        else GenerationWorker(runner, plan, StepCost(timings))
    )


def serve(channel: Channel[Command], work: Work) -> None:
    events: list[Event] = []
    due = 0.0

    def report() -> None:
        channel.send(work.report(events))
        events.clear()

    while True:
        while not work.busy or channel.waiting():
            order = channel.receive()
            if isinstance(order, Cancel):
                work.remove(order.id)
                if not work.busy:
                    report()
            else:
                work.add(order)
        if started := work.schedule():
            events += started
            report()
        events += work.run()
        if (now := time.monotonic()) >= due or not work.busy:
            report()
            due = now + _REPORT_SECONDS


def main() -> None:
    with channel_to_parent(StartMessage | Command) as channel:
        exhaustion.before_abort(lambda error: channel.send(ChildError.of(error)))
        try:
            work = prepare(channel, channel.receive())
        except ShortageError:
            raise
        except KubefitError as error:
            raise exhaustion.in_log() or error from None
        gc.freeze()
        try:
            serve(channel, work)
        except KubefitError as error:
            # A failed step is a crash, after which the front starts another engine.
            if shortage := exhaustion.in_log():
                channel.send(ChildError.of(shortage))
            raise SystemExit(str(error)) from None


if __name__ == "__main__":
    main()
