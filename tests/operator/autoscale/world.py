"""A cluster on virtual time, around the real policy: a careless scheduler, pods and a gateway."""

import random
from collections import Counter
from dataclasses import dataclass, field
from itertools import count

from kubefit_core.activity import Activity
from kubefit_operator.autoscale import replicas
from kubefit_operator.autoscale.model import ActivityReading, ScaledModel
from kubefit_operator.autoscale.sharing import turns
from kubefit_operator.autoscale.snapshot import QUOTA, ModelSnapshot, PlacedPod, ScalingRules
from kubefit_operator.reasons import Finding, Reason

CRASHING = Finding(Reason.CRASHING, "It exits.")
STEP = 0.5
TURN = 20
_UIDS = count()


@dataclass(eq=False)
class Pod:
    app: "App"
    uid: str = field(default_factory=lambda: str(next(_UIDS)))
    node: str = ""
    refused: bool = False
    ready_at: float = float("inf")
    gone_at: float | None = None
    ends: list[float] = field(default_factory=list)
    """When each request that it was given ends."""


@dataclass(eq=False)
class App:
    name: str
    cards: int = 1
    rules: ScalingRules = ScalingRules(0, 1, 600, 4)  # noqa: RUF009
    clients: int = 0
    """Each sends its next request as soon as its last is answered."""
    request_seconds: float = 2
    load_seconds: float = 3
    broken: bool = False
    readable: bool = True
    nodes: frozenset[str] | None = None
    binds_on: frozenset[str] | None = None
    """What the scheduler knows, and the policy does not."""
    held: list[float] = field(default_factory=list)
    waits: list[float] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)
    counts: list[tuple[float, int]] = field(default_factory=list)
    """Each change of its replicas."""
    refused_at: float | None = None
    """By the quota. As a ReplicaSet does, it waits twice as long before each further try."""
    retry_at: float = 0
    model: ScaledModel = None


class World:
    def __init__(self, cards, *apps, seed=0, asleep=True, quota=None):
        self.room = {f"n{index}": Counter(gpu=each) for index, each in enumerate(cards)}
        self.apps, self.pods, self.now, self.random = apps, [], 0.0, random.Random(seed)
        self.quota, self.unseen = quota, 0
        """Cards of each node that are taken by pods of which the operator does not know."""
        for app in apps:
            app.model = ScaledModel(self._snapshot(app), 0, owes_start=not asleep)

    def ask(self, app, requests=1):
        app.held += [self.now] * requests
        if not self.serving(app):
            app.model.wake(self.now)

    def alive(self, app):
        return [pod for pod in self.pods if pod.app is app and pod.gone_at is None]

    def serving(self, app):
        return [pod for pod in self.alive(app) if pod.ready_at <= self.now]

    def awake(self):
        return {app.name for app in self.apps if self.serving(app)}

    def run(self, seconds):
        for _ in range(int(seconds / STEP)):
            self.now += STEP
            for app in self.apps:
                self._relay(app)
            self._operate()
            self._schedule()
        return self

    def _operate(self):
        models = [app.model for app in self.apps]
        for app in self.apps:
            app.model.snapshot = self._snapshot(app)
            for pod in self.serving(app):
                app.model.add_reading(pod.uid, ActivityReading(self.now, self._activity(pod)))
            replicas.update(app.model, self.now, TURN)
        sleepers = [model for model in models if model.may_sleep]
        places = self.room | {QUOTA: Counter(gpu=self.quota)}
        room = {place: places[place] for place in turns.contested_places(sleepers)}
        turns.share(sleepers, room, self.now, TURN)
        for app in self.random.sample(self.apps, len(self.apps)):
            asked, alive = (
                app.model.deployment_replicas,
                sorted(self.alive(app), key=lambda pod: not pod.node),
            )
            if not app.counts or app.counts[-1][1] != asked:
                app.counts.append((self.now, asked))
                app.refused_at, app.retry_at = None, 0
            for _ in range(asked - len(alive)):
                self._create(app)
            for pod in alive[asked:]:
                pod.gone_at = max([self.now + 2 * STEP, *pod.ends]) if pod.node else self.now

    def _create(self, app):
        if self.now < app.retry_at:
            return
        if self.quota and sum(pod.app.cards for pod in self.pods) + app.cards > self.quota:
            app.refused_at = app.refused_at or self.now
            app.retry_at = 2 * self.now - app.refused_at
        else:
            app.refused_at = None
            self.pods.append(Pod(app))

    def _schedule(self):
        self.pods = [pod for pod in self.pods if pod.gone_at is None or pod.gone_at > self.now]
        pending = [pod for pod in self.pods if not pod.node]
        self.random.shuffle(pending)
        for pod in pending:
            app, pod.refused = pod.app, True
            for node in sorted(app.binds_on or app.nodes or self.room):
                taken = sum(other.app.cards for other in self.pods if other.node == node)
                if not pod.node and taken + app.cards + self.unseen <= self.room[node]["gpu"]:
                    pod.node = node
                    app.starts.append(self.now)
                    if not app.broken:
                        pod.ready_at = self.now + app.load_seconds

    def _relay(self, app):
        running = sum(end > self.now for pod in self.pods if pod.app is app for end in pod.ends)
        app.held += [self.now] * (app.clients - running - len(app.held))
        pods = [pod for pod in self.serving(app) if pod.ready_at + STEP <= self.now]
        while pods and app.held:
            app.waits.append(self.now - app.held.pop(0))
            pod = min(pods, key=lambda pod: sum(end > self.now for end in pod.ends))
            pod.ends = [*pod.ends[-63:], self.now + app.request_seconds]
        if app.held and self.now - app.model.wanted_at >= 2:
            app.model.wake(self.now)

    def _activity(self, pod):
        running = sum(end > self.now for end in pod.ends)
        idle = max(0, self.now - max([pod.ready_at, *pod.ends]))
        known = Activity(
            running=running, waiting=0, ended=len(pod.ends) - running, idle_seconds=idle
        )
        return known if pod.app.readable else None

    def _snapshot(self, app):
        def replica(pod):
            return PlacedPod(pod.uid, pod.node, pod.ready_at <= self.now, Counter(gpu=app.cards))

        placed = [pod for pod in self.pods if pod.app is app and pod.node]
        return ModelSnapshot(
            rules=app.rules,
            requests=Counter(gpu=app.cards),
            usable_nodes=app.nodes or frozenset(self.room),
            placed=tuple(replica(pod) for pod in placed if pod.gone_at is None),
            draining=tuple(replica(pod) for pod in placed if pod.gone_at is not None),
            pending=sum(not pod.node for pod in self.alive(app)),
            exceeded_quota=Counter(gpu=self.quota) if app.refused_at else Counter(),
            lacking=frozenset("gpu" for pod in self.alive(app) if pod.refused and not pod.node),
            failure=CRASHING if app.broken and placed else None,
            newest_is_ready=bool(self.serving(app)),
        )
