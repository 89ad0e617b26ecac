"""When the loop reads a pod that is in a waiter's way, and acts on what it has read."""

from types import SimpleNamespace

from kubefit_core.activity import Activity
from kubefit_operator.autoscale.loop import ScalingLoop
from kubefit_operator.autoscale.model import QUIET_SECONDS, ActivityReading
from kubefit_operator.clock import Clock
from tests.operator.autoscale.world import TURN, App, World


def test_a_holder_gives_way_as_soon_as_it_has_been_quiet_for_long_enough():
    holder, late = App("holder", clients=1), App("late")
    world = World([1], holder, late).run(6)
    world.ask(late)
    ended = world.run(2).now
    loop, asked = ScalingLoop(TURN, Clock(), None, lambda _: None), []
    for app in (holder, late):
        loop.update(("team", app.name), app.model, ended)
    space = loop._namespaces["team"]
    space.shareable = world.room
    poller = SimpleNamespace(poll=lambda _, answer: asked.append(answer), announce_sleep=id)

    def ticks_at(now):
        space.next_tick = now
        while space.next_tick <= now:
            loop._tick(space, now, poller)
            while asked:
                idle = Activity(running=0, waiting=0, ended=1, idle_seconds=now - ended)
                asked.pop()(ActivityReading(now, idle))

    ticks_at(ended + QUIET_SECONDS - 0.0625)
    assert holder.model.replicas == 1
    ticks_at(ended + QUIET_SECONDS)
    assert holder.model.replicas == 0
