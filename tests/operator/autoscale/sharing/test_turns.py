import random

import pytest

from kubefit_operator.autoscale.snapshot import ScalingRules
from tests.operator.autoscale.world import TURN, App, World


def used(world, *apps):
    """Each answers a request, in this order."""
    for app in apps:
        world.ask(app)
        world.run(10)
    return world


@pytest.mark.parametrize(("cards", "quota"), [([3], None), ([2, 2, 2], 3), ([3], 3)], ids=str)
def test_the_least_recently_used_gives_way_at_once_and_no_other(cards, quota):
    a, b, c, late = apps = [App(name) for name in ("a", "b", "c", "late")]
    world = used(World(cards, *apps, quota=quota), a, b, c, a, late)
    assert world.awake() == {"a", "c", "late"}
    assert late.waits[0] <= late.load_seconds + 3


def test_one_large_model_goes_rather_than_it_and_a_small_one():
    small, large, late = App("small"), App("large", cards=2), App("late", cards=2)
    assert used(World([3], small, large, late), small, large, late).awake() == {"small", "late"}


def test_nobody_gives_way_in_vain():
    elsewhere, small = App("elsewhere", nodes=frozenset(["n1"])), App("small")
    late = App("late", cards=2, nodes=frozenset(["n0"]))
    world = used(World([1, 2], small, elsewhere, late), small, elsewhere, late).run(200)
    assert world.awake() == {"small", "elsewhere"}
    assert late.model.is_out_of_patience(world.now)


def test_nobody_gives_way_to_a_model_that_is_larger_than_the_quota():
    small, late = App("small"), App("late", cards=2)
    world = used(World([4], small, late, quota=1), small, late).run(200)
    assert world.awake() == {"small"}
    assert late.model.is_out_of_patience(world.now)


def test_a_pod_that_no_node_takes_does_not_keep_the_quota():
    lost, busy = App("lost", nodes=frozenset(["n1"])), App("busy")
    world = World([1, 0], lost, busy, quota=1)
    lost.model.owes_start = True
    world.run(100)
    busy.clients = 1
    world.run(600)
    assert len(busy.starts) == 1 and max(busy.waits) < 10


def test_a_model_that_may_not_sleep_keeps_its_card():
    pinned, late = App("pinned", rules=ScalingRules(1, 1, 600, 4)), App("late")
    assert used(World([1], pinned, late), pinned, late).run(200).awake() == {"pinned"}


def test_an_idle_model_goes_before_one_whose_turn_is_over():
    busy, idle, late = App("busy", clients=1), App("idle"), App("late")
    world = World([2], busy, idle, late).run(100)
    assert used(world, idle, late).awake() == {"busy", "late"}


@pytest.mark.parametrize("holder", [{"clients": 1}, {"readable": False}], ids=str)
def test_a_turn_is_counted_from_when_the_holder_could_serve(holder):
    slow, late = App("slow", load_seconds=100, **holder), App("late")
    world = used(World([1], slow, late), slow, late).run(120)
    assert 100 + TURN <= late.starts[0] <= 100 + TURN + 5
    assert not late.model.owes_start and not late.model.is_out_of_patience(world.now)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("cards", "quota"), [([1], None), ([1, 1], 1), ([1], 1)], ids=str)
def test_waiters_are_served_in_order_whatever_the_scheduler_prefers(seed, cards, quota):
    apps = [App(name) for name in "abcde"]
    world = World(cards, *apps, seed=seed, quota=quota)
    for app in apps:
        app.clients = 1
        world.run(1)
    world.run(300)
    order = [name for _, name in sorted((at, app.name) for app in apps for at in app.starts)]
    assert "".join(order[:10]) == "abcdeabcde"


def test_five_new_models_on_one_card_each_start_once():
    apps = [App(name, load_seconds=100) for name in "abcde"]
    World([1], *apps, asleep=False).run(540)
    assert [(len(app.starts), app.model.owes_start) for app in apps] == [(1, False)] * 5


def test_a_long_first_download_lets_requests_pass_and_still_ends():
    known, new = App("known", clients=1), App("new", load_seconds=300)
    new_world = World([1], known, new)
    new.model.owes_start = True
    new_world.run(1200)
    assert not new.model.owes_start
    assert sorted(wait for wait in known.waits if wait > 10)[0] < TURN + 10


def test_a_broken_model_gives_way_and_does_not_keep_taking_the_card_back():
    broken, good = App("broken", broken=True), App("good")
    world = World([1], broken, good)
    broken.model.owes_start = True
    world.run(5)
    used(world, *[good] * 15)
    assert (len(good.starts), len(broken.starts)) == (1, 1)
    broken.broken = False
    assert world.run(100).awake() == {"broken"}


def test_a_model_that_stays_broken_stops_a_busy_one_ever_more_seldom():
    broken, busy = App("broken", broken=True), App("busy", clients=1)
    world = World([1], broken, busy)
    broken.model.owes_start = True
    world.run(80 * TURN)
    assert len(broken.starts) == 4


def test_a_waiter_that_nobody_wants_any_more_leaves_the_line():
    holder, late = App("holder", clients=1, load_seconds=100), App("late")
    world = World([1], holder, late).run(5)
    late.model.wake(world.now)
    world.run(300)
    assert (len(holder.starts), late.starts, late.model.replicas) == (1, [], 0)


def test_a_model_with_two_replicas_gives_up_one():
    wide, late = App("wide", rules=ScalingRules(0, 2, 600, 1), clients=2), App("late")
    world = used(World([2], wide, late).run(60), late)
    assert len(late.waits) == 1
    assert 0 not in [count for at, count in wide.counts if at > 5]
    assert len(world.run(30).serving(wide)) == 1


def test_a_node_that_the_scheduler_will_not_use_is_given_up():
    a, b, late = App("a"), App("b"), App("late", binds_on=frozenset(["n1"]))
    world = used(World([1, 1], a, b, late), a, b, late).run(60)
    assert len(late.waits) == 1
    assert used(world, a).awake() == {"a", "late"}


def test_the_scheduler_is_believed_about_a_card_that_only_seems_free():
    apps = App("a"), App("b"), App("late")
    world = World([3], *apps)
    world.unseen = 1
    assert used(world, *apps).awake() == {"b", "late"}


@pytest.mark.parametrize("seed", range(20))
@pytest.mark.parametrize("has_quota", [False, True])
def test_under_any_load_none_starves_and_no_start_is_wasted(seed, has_quota):
    draw = random.Random(seed)
    cards = [draw.randint(1, 4) for _ in range(draw.randint(1, 2))]
    apps = [
        App(
            str(index),
            cards=draw.randint(1, max(cards)),
            rules=ScalingRules(0, draw.choice([1, 1, 2]), draw.choice([5, 600]), 2),
            load_seconds=draw.choice([1, 8]),
        )
        for index in range(draw.randint(2, 6))
    ]
    quota = draw.randint(max(cards), sum(cards)) if has_quota else None
    world = World(cards, *apps, seed=seed, quota=quota)
    for _ in range(6):
        for app in apps:
            app.clients = draw.choice([0, 1, 1, 3])
        world.run(100)
    longest = len(apps) * (TURN + 8 + 5) + TURN
    for app in apps:
        assert max([0, *app.waits, *(world.now - since for since in app.held)]) <= longest
        if app.rules.max_replicas == 1:
            assert len(app.starts) <= len(app.waits) + 1


def test_a_model_that_is_forbidden_to_sleep_no_longer_waits_for_a_turn():
    holder, late = App("holder", clients=1), App("late", clients=1)
    world = World([1], holder, late).run(10)
    waiting = next(app for app in (holder, late) if app.model.waits_for_turn)
    waiting.rules = ScalingRules(1, 1, 600, 4)
    world.run(100)
    assert not waiting.model.waits_for_turn and waiting.model.is_out_of_patience(world.now)
