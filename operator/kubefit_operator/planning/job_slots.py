"""Lets a few planning Jobs run at a time, and shares the slots fairly between namespaces.

The Jobs in the cluster are the record of which slots are taken, so a restart forgets only the order
of the models that wait.
"""

from collections import Counter
from collections.abc import Callable
from datetime import datetime

from kubefit_core.cluster.mirror import Key, Mirror
from kubefit_core.cluster.names import Object
from kubefit_operator.clock import Clock
from kubefit_operator.cluster.cache import owner_of

# Ten times what planning takes. A Job that runs longer makes way for models that wait, and one
# that has ended but is not deleted stops counting.
FAIR_SECONDS = 60


def has_ended(job: Object) -> bool:
    conditions = job.get("status", {}).get("conditions", ())
    return any(condition["type"] in ("Failed", "Complete") for condition in conditions)


def age_seconds(job: Object, now: datetime) -> float:
    return (now - datetime.fromisoformat(job["metadata"]["creationTimestamp"])).total_seconds()


class JobSlots:
    def __init__(self, jobs: Mirror, slots: int, wake: Callable[[Key], None], clock: Clock) -> None:
        self._jobs, self._slots, self._wake, self._clock = jobs, slots, wake, clock
        self._starting: set[Key] = set()
        """The models that have taken a slot, and whose Job may not be in the cache yet."""
        self._waiting: dict[Key, None] = {}
        """The models that found no slot, in order."""

    def take(self, key: Key) -> bool:
        """Says whether the model may start a Job. If not, it is woken when a slot is free."""
        if len(self._holders()) < self._slots:
            self._starting.add(key)
            return True
        self._waiting[key] = None
        return False

    def stop_waiting(self, key: Key) -> None:
        """Each pass begins with this, since it may find that the model needs no Job any more."""
        self._waiting.pop(key, None)

    def wake_next(self, after: Key) -> None:
        """Each pass ends with this. Namespaces with the fewest Jobs go first."""
        self._starting.discard(after)
        holders = self._holders() if self._waiting else set()
        if (free := self._slots - len(holders)) > 0:
            jobs_in = Counter(namespace for namespace, _ in holders)
            for key in sorted(self._waiting, key=lambda key: jobs_in[key[0]])[:free]:
                self._wake(key)

    @property
    def are_wanted(self) -> bool:
        """Whether a model waits because every slot is taken."""
        return bool(self._waiting) and len(self._holders()) >= self._slots

    def _holders(self) -> set[Key]:
        now = self._clock.now()
        return self._starting | {
            owner_of(job)
            for job in self._jobs
            if not has_ended(job) or age_seconds(job, now) < FAIR_SECONDS
        }
