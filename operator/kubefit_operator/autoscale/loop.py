"""Applies the policy between passes of reconcile, and gathers the readings that it needs.

Each namespace has a tick once a second. A tick updates its models' replicas, shares out the
hardware, polls the pods that are due, and asks reconcile for a pass over each model whose decision
has changed. While a model waits for its turn, ticks and polls are faster, since a request may be
waiting too. Otherwise a pod is polled only when its answer could change something, so a model at
rest costs almost nothing.

Each model's share of a tick is contained, so that a fault in one stops no other.
"""

import asyncio
import math
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import aiohttp

from kubefit_core.cluster.containment import contained
from kubefit_core.cluster.names import Key
from kubefit_operator.autoscale import replicas
from kubefit_operator.autoscale.model import QUIET_SECONDS, ActivityReading, ScaledModel
from kubefit_operator.autoscale.poller import ActivityPoller
from kubefit_operator.autoscale.sharing import turns
from kubefit_operator.autoscale.snapshot import Resources
from kubefit_operator.clock import Clock

_TICK_SECONDS = 1
_FAST_TICK_SECONDS = 0.1
_FAST_POLL_SECONDS = 0.3
_SHAREABLE_SECONDS = 5  # how often it is read again; it changes only with others' pods

ReadShareable = Callable[[str, dict[str, ScaledModel], set[str]], Awaitable[dict[str, Resources]]]
"""This is `sharing.shareable.read`, for a namespace, its models that may sleep, and some places."""


@dataclass
class _Namespace:
    name: str
    models: dict[str, ScaledModel] = field(default_factory=dict)
    next_tick: float = -math.inf
    contested: set[str] = field(default_factory=set)
    shareable: dict[str, Resources] = field(default_factory=dict)
    """This has the contested places that have been read so far."""
    shareable_read_at: float = -math.inf

    @property
    def models_that_may_sleep(self) -> list[ScaledModel]:
        return [model for model in self.models.values() if model.may_sleep]


class ScalingLoop:
    def __init__(
        self,
        turn_seconds: float,
        clock: Clock,
        read_shareable: ReadShareable,
        request_pass: Callable[[Key], None],
    ) -> None:
        self._turn_seconds, self._clock = turn_seconds, clock
        self._read_shareable, self._request_pass = read_shareable, request_pass
        self._namespaces: dict[str, _Namespace] = {}
        self._tick_is_due = asyncio.Event()

    def get(self, key: Key) -> ScaledModel | None:
        namespace = self._namespaces.get(key[0])
        return namespace.models.get(key[1]) if namespace else None

    def forget(self, key: Key) -> None:
        if self.get(key):
            namespace = self._namespaces[key[0]]
            del namespace.models[key[1]]
            if not namespace.models:
                del self._namespaces[key[0]]

    def update(self, key: Key, model: ScaledModel, now: float) -> None:
        """Apply the policy to a model with a new snapshot, before its Deployment is written."""
        namespace = self._namespaces.setdefault(key[0], _Namespace(key[0]))
        namespace.models[key[1]] = model
        replicas.update(model, now, self._turn_seconds)
        if not model.may_sleep:
            model.is_held_back = False
        elif model.is_held_back or model.replicas > len(model.kept_pods):
            self._share(namespace, now)  # or else its new pod could jump the queue
        model.take_news(now)  # reconcile is about to write them
        if namespace.shareable or model.wait or model.pods_to_notify:
            self._tick_at_once(namespace)

    async def run(self) -> None:
        connector = aiohttp.TCPConnector(limit=0)  # pods that hang must not hold up the others
        async with aiohttp.ClientSession(connector=connector) as http, asyncio.TaskGroup() as tasks:
            poller = ActivityPoller(http, tasks, self._clock)
            while True:
                self._tick_is_due.clear()
                now = self._clock.monotonic()
                for namespace in self._namespaces.values():
                    if namespace.next_tick <= now:
                        with contained("find the contested nodes of", namespace.name):
                            self._track_contested(namespace, now, tasks)
                        self._tick(namespace, now, poller)
                waits = [namespace.next_tick - now for namespace in self._namespaces.values()]
                with suppress(TimeoutError):
                    async with asyncio.timeout(min([_TICK_SECONDS, *waits])):
                        await self._tick_is_due.wait()

    def _tick(self, namespace: _Namespace, now: float, poller: ActivityPoller) -> None:
        for name, model in namespace.models.items():
            with contained("scale", namespace.name, name):
                replicas.update(model, now, self._turn_seconds)
        self._share(namespace, now)
        has_queue = any(model.waits_for_turn for model in namespace.models_that_may_sleep)
        namespace.next_tick = now + (_FAST_TICK_SECONDS if has_queue else _TICK_SECONDS)

        for name, model in namespace.models.items():
            with contained("poll", namespace.name, name):
                while model.pods_to_notify:
                    poller.announce_sleep(model.pods_to_notify.pop())
                if model.take_news(now):
                    self._request_pass((namespace.name, name))
                self._poll(namespace, model, now, poller, has_queue=has_queue)

    def _tick_at_once(self, namespace: _Namespace) -> None:
        namespace.next_tick = -math.inf
        self._tick_is_due.set()

    def _share(self, namespace: _Namespace, now: float) -> None:
        models = namespace.models_that_may_sleep
        with contained("share the hardware among the models of", namespace.name):
            turns.share(models, namespace.shareable, now, self._turn_seconds)
            return
        # The turns could not be worked out, so the scheduler alone decides.
        for model in models:
            model.is_held_back = False

    def _poll(
        self,
        namespace: _Namespace,
        model: ScaledModel,
        now: float,
        poller: ActivityPoller,
        *,
        has_queue: bool,
    ) -> None:
        in_the_way = has_queue and any(
            pod.is_in(place) for pod in model.ready_pods for place in namespace.shareable
        )
        if not in_the_way and now < replicas.next_useful_reading(model):
            return
        period = _FAST_POLL_SECONDS if in_the_way else replicas.POLL_SECONDS
        period -= (namespace.next_tick - now) / 2  # or else each period would be a tick too long
        for pod in model.ready_pods:
            read_at = model.readings[pod.uid].at if pod.uid in model.readings else -math.inf
            # The first reading after the quiet time may show that the model can give way.
            if in_the_way and read_at < model.last_used_at + QUIET_SECONDS <= now:
                poller.poll(pod.address, partial(self._tick_on_reading, namespace, model, pod.uid))
            elif now - read_at >= period:
                poller.poll(pod.address, partial(model.add_reading, pod.uid))

    def _tick_on_reading(
        self, namespace: _Namespace, model: ScaledModel, uid: str, reading: ActivityReading
    ) -> None:
        model.add_reading(uid, reading)
        self._tick_at_once(namespace)

    def _track_contested(self, namespace: _Namespace, now: float, tasks: asyncio.TaskGroup) -> None:
        """Forget the places that are no longer contested, and read the others if that is due."""
        places = turns.contested_places(namespace.models_that_may_sleep)
        namespace.shareable = {
            place: amounts for place, amounts in namespace.shareable.items() if place in places
        }
        is_stale = now - namespace.shareable_read_at >= _SHAREABLE_SECONDS
        if places and (is_stale or places - namespace.contested):
            namespace.shareable_read_at = now
            tasks.create_task(self._read_places(namespace, places))
        namespace.contested = places

    async def _read_places(self, namespace: _Namespace, places: set[str]) -> None:
        models = {name: model for name, model in namespace.models.items() if model.may_sleep}
        with contained("read the pods on", ", ".join(places)):
            namespace.shareable |= await self._read_shareable(namespace.name, models, places)
        self._tick_at_once(namespace)
