"""Counts the requests that use the model. The operator polls the counts, and scales on them."""

import time

from kubefit_core.activity import Activity

_SLEEP_NOTICE_SECONDS = 10  # from the operator's notice to the kubelet's signal


class ActivityCounter:
    """Counts one request for as long as a `with` block on it lasts."""

    def __init__(self) -> None:
        self.idle_since = time.monotonic()
        self._open = self._ended = 0
        self._sleep_expected_until = 0.0

    def __enter__(self) -> None:
        self._open += 1

    def __exit__(self, *_: object) -> None:
        self._open -= 1
        self._ended += 1
        self.idle_since = time.monotonic()

    def report(self, running_sequences: int, capabilities: tuple[str, ...]) -> Activity:
        """A request counts once, however many sequences it has, since no replica can share it."""
        running = min(self._open, running_sequences)
        return Activity(
            running=running,
            waiting=self._open - running,
            ended=self._ended,
            idle_seconds=0 if self._open else time.monotonic() - self.idle_since,
            capabilities=capabilities,
        )

    def expect_sleep(self) -> None:
        """Notes that the operator is about to scale the model to zero."""
        self._sleep_expected_until = time.monotonic() + _SLEEP_NOTICE_SECONDS

    @property
    def going_to_sleep(self) -> bool:
        return time.monotonic() < self._sleep_expected_until
