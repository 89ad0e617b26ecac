"""The operator's only source of time. `main` makes one, and a test may pass its own."""

import time
from datetime import UTC, datetime


class Clock:
    def now(self) -> datetime:
        """Returns the time to store, or to compare with Kubernetes' timestamps."""
        return datetime.now(UTC)

    def monotonic(self) -> float:
        """Returns seconds that never run backwards, for waits that are kept only in memory."""
        return time.monotonic()
