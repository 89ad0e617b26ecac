"""Keeps a fault in the handling of one object from stopping the work on all the others."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)


@contextmanager
def contained(action: str, *names: str) -> Iterator[None]:
    """Logs any exception as "Could not <action> <names>", and goes on after the block.

    It belongs around each object's share of a loop or a task that serves many namespaces.
    """
    try:
        yield
    except Exception:
        logger.exception("Could not %s %s", action, "/".join(filter(None, names)))
