"""`kubefit download`: fills the cache ahead of time, and in a pod alone holds the credentials."""

import os
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from kubefit_cli.plan import MODEL_HELP
from kubefit_core import pod
from kubefit_core.errors import KubefitError

_LONGEST_ERROR = 1000  # characters; the kubelet cuts a termination message at 4,096 bytes


def download(
    model: Annotated[str | None, typer.Argument(help=MODEL_HELP, metavar="MODEL")] = None,
    sha256: Annotated[str | None, typer.Option(help="The digest to insist on.")] = None,
) -> None:
    """Download a model into the cache, and print its path."""
    from kubefit_core import sources
    from kubefit_core.plan import Plan
    from kubefit_core.sources import progress
    from kubefit_core.sources.naming import is_remote

    if model:
        files = sources.resolve(model, sha256)
    elif pod.PLAN_ENV in os.environ:
        planned = Plan.model_validate_json(os.environ[pod.PLAN_ENV]).files
        files = tuple(filter(is_remote, planned))  # only the server mounts a pvc:// source
    else:
        raise typer.BadParameter("give a MODEL")
    try:
        with progress.shown(partial(typer.echo, err=True)) as report:
            paths = sources.download_all(files, report)
    except KubefitError as error:
        if termination_log := os.environ.get(pod.TERMINATION_LOG_ENV):
            failure = progress.DownloadFailure(error=str(error)[:_LONGEST_ERROR])
            Path(termination_log).write_text(failure.to_json(), encoding="utf-8")
        raise
    print(*paths.values(), sep="\n")
