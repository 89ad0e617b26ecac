"""Runs the policy as time passes, and feeds it the pods' activity and the nodes' room."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import aiohttp

from kubefit_core.cluster.containment import contained
from kubefit_core.cluster.mirror import Key
from kubefit_operator.autoscale import replicas
from kubefit_operator.autoscale.model import QUIET_SECONDS, Reading, ScaledModel
from kubefit_operator.autoscale.poller import Poller
from kubefit_operator.autoscale.sharing import turns
from kubefit_operator.autoscale.snapshot import Resources

_TICK_SECONDS = 1
_CONTEST_TICK_SECONDS = 0.1
_CONTEST_POLL_SECONDS = 0.3
_ROOM_SECONDS = 5  # it changes only with others' pods

ReadRoom = Callable[[str, dict[str, ScaledModel], set[str]], Awaitable[dict[str, Resources]]]
"""Given a namespace, some of its models and places: the room there without those models' pods."""


@dataclass
class _Namespace:
    models: dict[str, ScaledModel] = field(default_factory=dict)
    room: dict[str, Resources] = field(default_factory=dict)
    surveyed: set[str] = field(default_factory=set)
    surveyed_at: float = -math.inf
    due: float = -math.inf
    told: dict[str, object] = field(default_factory=dict)
    """Each model's outcome when `reconcile` last learnt it."""

    @property
    def sleepers(self) -> list[ScaledModel]:
        return [model for model in self.models.values() if model.may_sleep]


def _outcome(model: ScaledModel, now: float) -> object:
    for_turn = bool(model.wait and model.wait.for_turn)
    return model.replicas, model.asked, for_turn, replicas.is_overdue(model, now)


class Loop:
    def __init__(self, turn: float, read_room: ReadRoom, changed: Callable[[Key], None]) -> None:
        self._spaces: dict[str, _Namespace] = {}
        self._turn, self._read_room, self._changed = turn, read_room, changed
        self._nudge = asyncio.Event()

    def get(self, key: Key) -> ScaledModel | None:
        space = self._spaces.get(key[0])
        return space.models.get(key[1]) if space else None

    def forget(self, key: Key) -> None:
        if self.get(key):
            space = self._spaces[key[0]]
            del space.models[key[1]], space.told[key[1]]
            if not space.models:
                del self._spaces[key[0]]

    def settle(self, key: Key, model: ScaledModel, now: float) -> None:
        """Decides for a model that has just been seen, before its Deployment is written."""
        space, name = self._spaces.setdefault(key[0], _Namespace()), key[1]
        space.models[name] = model
        space.told.setdefault(name, None)
        replicas.follow(model, now, self._turn)
        if model.may_sleep and (model.held or model.replicas > len(model.staying)):
            self._share(key[0], space, now)
        model.held &= model.may_sleep
        space.told[name] = _outcome(model, now)
        if space.room or model.wait or model.to_notify:
            self._hurry(space)

    async def run(self) -> None:
        connector = aiohttp.TCPConnector(limit=0)  # pods that hang must not hold up the others
        async with aiohttp.ClientSession(connector=connector) as http, asyncio.TaskGroup() as tasks:
            poller = Poller(http, tasks)
            while True:
                self._nudge.clear()
                now = time.monotonic()
                for name, space in self._spaces.items():
                    if space.due <= now:
                        with contained("find the contested nodes of", name):
                            self._survey_if_stale(name, space, now, tasks)
                        self._tick(name, space, now, poller)
                due = min((space.due for space in self._spaces.values()), default=math.inf)
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(due - now, _TICK_SECONDS)):
                        await self._nudge.wait()

    def _tick(self, namespace: str, space: _Namespace, now: float, poller: Poller) -> None:
        for name, model in space.models.items():
            with contained("scale", namespace, name):
                replicas.follow(model, now, self._turn)
        self._share(namespace, space, now)
        contest = any(m.wait and m.wait.for_turn for m in space.sleepers)
        space.due = now + (_CONTEST_TICK_SECONDS if contest else _TICK_SECONDS)

        for name, model in space.models.items():
            with contained("poll", namespace, name):
                while model.to_notify:
                    poller.announce_sleep(model.to_notify.pop())
                if space.told[name] != (outcome := _outcome(model, now)):
                    space.told[name] = outcome
                    self._changed((namespace, name))
                self._poll(space, model, now, poller, contest=contest)

    def _share(self, namespace: str, space: _Namespace, now: float) -> None:
        """If the turns cannot be worked out, nobody is held, and the scheduler alone decides."""
        sleepers = space.sleepers
        with contained("share the hardware among the models of", namespace):
            turns.share(sleepers, space.room, now, self._turn)
            return
        for model in sleepers:
            model.held = False

    def _poll(
        self, space: _Namespace, model: ScaledModel, now: float, poller: Poller, *, contest: bool
    ) -> None:
        in_the_way = contest and any(p.is_in(at) for p in model.serving for at in space.room)
        period = _CONTEST_POLL_SECONDS if in_the_way else replicas.POLL_SECONDS
        for pod in model.serving if in_the_way or replicas.reading_due(model) <= now else ():
            last = model.readings.get(pod.uid)
            read_at = last.at if last else -math.inf
            if in_the_way and read_at < model.active_at + QUIET_SECONDS <= now:
                poller.ask(pod.address, partial(self._act_on, space, model, pod.uid))
            # Half a tick early, or each period would be a tick too long.
            elif now - read_at >= period - (space.due - now) / 2:
                poller.ask(pod.address, partial(model.read, pod.uid))

    def _act_on(self, space: _Namespace, model: ScaledModel, uid: str, reading: Reading) -> None:
        """For the reading that may show that the model can give way."""
        model.read(uid, reading)
        self._hurry(space)

    def _hurry(self, space: _Namespace) -> None:
        space.due = -math.inf
        self._nudge.set()

    def _survey_if_stale(
        self, namespace: str, space: _Namespace, now: float, tasks: asyncio.TaskGroup
    ) -> None:
        nodes = turns.contested(space.sleepers)
        space.room = {node: room for node, room in space.room.items() if node in nodes}
        stale = now - space.surveyed_at >= _ROOM_SECONDS or not nodes <= space.surveyed
        space.surveyed = nodes
        if nodes and stale:
            space.surveyed_at = now
            tasks.create_task(self._survey(namespace, space, nodes))

    async def _survey(self, namespace: str, space: _Namespace, nodes: set[str]) -> None:
        sleepers = {name: model for name, model in space.models.items() if model.may_sleep}
        with contained("read the pods on", ", ".join(nodes)):
            space.room |= await self._read_room(namespace, sleepers, nodes)
        self._hurry(space)
