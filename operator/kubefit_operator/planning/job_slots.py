"""Lets a few planning Jobs run at a time, and only one for each question."""

from collections import Counter
from collections.abc import Callable
from datetime import UTC, datetime

from kubefit_core.cluster.mirror import Key, Mirror, key_of
from kubefit_core.cluster.names import QUESTION, Object, annotation
from kubefit_operator.cluster.pods import age

# Ten times what planning takes. A Job keeps its slot this long whatever becomes of it: if it has
# ended, so that its answer is stored before a twin starts.
FAIR_SECONDS = 60


def has_ended(job: Object) -> bool:
    conditions = job.get("status", {}).get("conditions", ())
    return any(condition["type"] in ("Failed", "Complete") for condition in conditions)


class JobSlots:
    """A model that gets no slot is woken when one is free, or when its question has an answer."""

    def __init__(self, jobs: Mirror, slots: int, wake: Callable[[Key], None]) -> None:
        self._jobs, self._slots, self._wake = jobs, slots, wake
        self._starting: dict[Key, str] = {}
        self._waiting: dict[str, dict[Key, None]] = {}
        self._asked: dict[Key, str] = {}

    def take(self, key: Key, question: str) -> bool:
        running = self._running()
        if question not in running and len(running) < self._slots:
            self._starting[key] = question
            return True
        self._asked[key] = question
        self._waiting.setdefault(question, {})[key] = None
        return False

    def leave(self, key: Key) -> None:
        """Before each pass, which may find that the model needs no Job any more."""
        if (question := self._asked.pop(key, None)) is not None:
            del self._waiting[question][key]
            if not self._waiting[question]:
                del self._waiting[question]

    def answered(self, question: str) -> None:
        for key in self._waiting.get(question, ()):
            self._wake(key)

    def call_next(self, after: Key) -> None:
        """After each pass. Namespaces with the fewest Jobs go first."""
        self._starting.pop(after, None)
        running = self._running() if self._waiting else {}
        if (free := self._slots - len(running)) > 0:
            load = Counter(running.values())
            firsts = [next(iter(keys)) for q, keys in self._waiting.items() if q not in running]
            for key in sorted(firsts, key=lambda key: load[key[0]])[:free]:
                self._wake(key)

    @property
    def are_wanted(self) -> bool:
        """Whether a question waits only because every slot is taken."""
        running = self._running()
        return len(running) >= self._slots and bool(self._waiting.keys() - running.keys())

    def _running(self) -> dict[str, str]:
        """Each question that holds a slot, and its namespace."""
        now = datetime.now(UTC)
        jobs = (job for job in self._jobs if not has_ended(job) or age(job, now) < FAIR_SECONDS)
        running = {annotation(job, QUESTION): key_of(job)[0] for job in jobs}
        return running | {question: key[0] for key, question in self._starting.items()}
