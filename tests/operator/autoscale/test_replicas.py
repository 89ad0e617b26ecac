import random
from itertools import pairwise

import pytest

from kubefit_operator.autoscale.snapshot import ScalingRules
from tests.operator.autoscale.world import App, World


def counts(app):
    return [count for _, count in app.counts]


def test_a_new_model_starts_once_and_then_sleeps():
    app = App("new", rules=ScalingRules(0, 1, 10, 4), load_seconds=100)
    World([1], app, asleep=False).run(200)
    assert counts(app) == [1, 0]
    assert 110 <= app.counts[1][0] <= 112


def test_short_requests_keep_it_awake():
    app = App("brief", rules=ScalingRules(0, 1, 10, 4), request_seconds=0.01)
    world = World([1], app)
    for _ in range(20):
        world.ask(app)
        world.run(9)
    assert counts(app) == [1]
    assert not world.run(3).awake()


def test_a_pod_that_cannot_be_read_is_not_idle():
    app = App("mute", rules=ScalingRules(0, 1, 1, 4), readable=False)
    assert World([1], app, asleep=False).run(100).awake()


def test_it_answers_before_it_sleeps_however_short_its_idle_time():
    app = App("eager", rules=ScalingRules(0, 1, 0, 4))
    world = World([1], app)
    world.ask(app)
    world.run(20)
    assert (counts(app), len(app.waits)) == ([1, 0], 1)


def test_a_model_that_cannot_start_or_finds_no_node_does_not_sleep():
    apps = App("broken", broken=True), App("huge", cards=4)
    world = World([1], *apps)
    for app in apps:
        app.model.wake(0)
    world.run(2000)
    assert [counts(app) for app in apps] == [[1], [1]]
    assert apps[1].model.is_out_of_patience(world.now)


def test_it_scales_up_promptly_but_not_while_a_pod_loads():
    app = App("busy", rules=ScalingRules(1, 8, 600, 4), load_seconds=60)
    world = World([8], app).run(70)
    app.clients = 7
    world.run(5)
    app.clients = 20
    assert counts(app) == [1, 2]
    world.run(55)
    assert counts(app) == [1, 2]
    world.run(10)
    assert counts(app) == [1, 2, 5]


def test_a_short_burst_adds_no_replica():
    app = App("bursty", rules=ScalingRules(1, 8, 600, 4))
    world = World([8], app).run(10)
    world.ask(app, 50)
    world.run(20)
    assert counts(app) == [1]


def test_it_scales_down_slowly_to_what_the_calm_needed():
    app = App("ebbing", rules=ScalingRules(1, 8, 600, 4), clients=20)
    world = World([8], app).run(30)
    app.clients = 5
    world.run(290)
    assert counts(app) == [1, 5]
    world.run(20)
    assert counts(app) == [1, 5, 2]


def test_a_load_that_hovers_at_a_replicas_limit_changes_nothing_twice():
    app = App("hovering", rules=ScalingRules(1, 8, 30, 4))
    world = World([8], app)
    for clients in [5, 4, 4, 4, 4] * 6:
        app.clients = clients
        world.run(20)
    assert counts(app) == [1, 2]


@pytest.mark.parametrize("seed", range(12))
def test_any_load_keeps_the_bounds_and_never_flaps(seed):
    draw = random.Random(seed)
    fewest = draw.randint(0, 2)
    rules = ScalingRules(
        fewest, fewest + draw.randint(1, 4), draw.choice([30, 90]), draw.choice([1, 4])
    )
    app = App("any", rules=rules, load_seconds=draw.choice([1, 20]))
    world = World([8], app, asleep=False)
    for _ in range(30):
        app.clients = draw.choice([0, 0, 1, 3, 9, 30])
        world.run(draw.choice([1, 5, 20, 100]))
    assert all(rules.min_replicas <= count <= rules.max_replicas for count in counts(app))
    for (then, before), (now, after) in pairwise(app.counts):
        assert after > before or not after or now - then >= rules.idle_seconds
    app.clients = 0
    world.run(250)
    assert counts(app)[-1] == rules.min_replicas
