"""What a server tells the operator about its requests, so that the model can be scaled."""

from pydantic import Field

from kubefit_core.record import Record

ACTIVITY_PATH = "/activity"
LEAVING = "leaving"
"""A query parameter: the model is going to sleep, so no replica will take over from this one.

Its value is the pod's name, which a caller who can only reach the port does not know.
"""

# Far more than any pod has connections for. A model's author controls what its pods answer.
_MOST_REQUESTS = 1_000_000


class Activity(Record):
    """Of completions and embeddings only: lists, probes and scrapes keep no model awake."""

    running: int = Field(ge=0, le=_MOST_REQUESTS)
    waiting: int = Field(ge=0, le=_MOST_REQUESTS)
    ended: int = Field(ge=0)
    idle_seconds: float = Field(ge=0, allow_inf_nan=False)
    """Since the last request ended, or since the model was loaded. 0 during a request."""
    capabilities: tuple[str, ...] = ()
    """As `/api/show` lists them, which only a loaded model can. They are kept while it sleeps."""
