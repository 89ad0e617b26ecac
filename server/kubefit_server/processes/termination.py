"""How a server that gives up tells its pod why.

It writes the container's termination message, where the operator finds a shortage and plans again.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from kubefit_core import cgroup, pod
from kubefit_core.errors import KubefitError
from kubefit_core.shortage import Shortage, ShortageError, termination_message


def oom_killed(who: str = "One of the server's processes") -> ShortageError:
    return ShortageError(
        f"{who} was OOM-killed: it ran out of host memory.", Shortage(memory="host")
    )


async def until_oom_kill() -> None:
    """Raises when the kernel kills any process of the container.

    Under cgroup v2 it kills them all. Under v1 it picks one, and the rest would limp on. Outside a
    pod the control group holds other programs too, so it is not watched.
    """
    if pod.TERMINATION_LOG_ENV not in os.environ:
        return
    before = cgroup.oom_kills()
    while cgroup.oom_kills() == before:
        await asyncio.sleep(1)
    raise oom_killed()


@contextmanager
def reported() -> Iterator[None]:
    """Writes a KubefitError that leaves the block to the termination message, if there is one."""
    before = cgroup.oom_kills()
    try:
        yield
    except KubefitError as error:
        if path := os.environ.get(pod.TERMINATION_LOG_ENV):
            # A child that is killed while it starts is first noticed as a failure of its work.
            if cgroup.oom_kills() > before and not isinstance(error, ShortageError):
                error = oom_killed()
            Path(path).write_text(termination_message(error), "utf-8")
        raise error from None
