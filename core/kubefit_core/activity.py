"""Defines what a server tells the operator about its requests, so that the model can be scaled."""

from pydantic import Field

from kubefit_core.record import Record

ACTIVITY_PATH = "/activity"
LEAVING = "leaving"
"""This query parameter tells a pod that its model is going to sleep, and no replica will take over.

Its value must be the pod's name, which a caller who can only reach the port does not know.
"""

# A model's author controls what its pods answer, so counts are bounded, far above any real load.
_MOST_REQUESTS = 1_000_000


class Activity(Record):
    """Only completions and embeddings count, so lists, probes and scrapes keep no model awake."""

    running: int = Field(ge=0, le=_MOST_REQUESTS)
    waiting: int = Field(ge=0, le=_MOST_REQUESTS)
    ended: int = Field(ge=0)
    idle_seconds: float = Field(ge=0, allow_inf_nan=False)
    """It counts from the last request's end, or else from loading. It is 0 during a request."""
    capabilities: tuple[str, ...] = ()
    """`/api/show` lists these. Only a loaded model knows them, so the operator keeps them."""
