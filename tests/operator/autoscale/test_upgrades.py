"""A sleeping model takes a new release in its turn, and starts once to try it."""

import pytest

from kubefit_core.cluster.names import HOLD
from tests.operator.autoscale.sleepers import ASLEEP, WAKING, Sleepers

CRASHED = {"state": {"terminated": {"exitCode": 1, "message": "no"}}}
NAMES = "abcd"
NEW_IMAGE = {"cuda_image": "new", "upgrades_at_once": 2}
NEW_VALUES = {"scrape_annotations": False, "upgrades_at_once": 2}

upgrades = pytest.mark.parametrize("values", [NEW_IMAGE, NEW_VALUES], ids=["image", "values"])


class Fleet(Sleepers):
    def __init__(self):
        super().__init__()
        for name in NAMES:
            self.declare(name).fall_asleep(name)
        self._before = {name: self.template(name) for name in NAMES}

    def upgrade(self, values):
        return self.restart(patience=60, **values)

    def upgraded(self):
        return [name for name in NAMES if self.template(name) != self._before[name]]

    def waiting(self):
        return [name for name in NAMES if name not in self.upgraded()]


@upgrades
def test_sleepers_try_a_release_a_few_at_a_time_and_go_back_to_sleep(values):
    fleet = Fleet().upgrade(values)
    first = fleet.upgraded()
    assert [fleet.state(name) for name in first] == [WAKING, WAKING]
    assert [fleet.state(name) for name in fleet.waiting()] == [ASLEEP, ASLEEP]
    assert fleet.reason(first[0], "Reconciling") == "RollingOut"
    assert "An upgrade waits" in fleet.condition(fleet.waiting()[0], "Planned")["message"]

    fleet.fall_asleep(first[0])
    assert len(fleet.upgraded()) == 3
    fleet.fall_asleep(first[1])
    for name in sorted(set(NAMES) - set(first)):
        fleet.fall_asleep(name)
    fleet.upgrade(values)
    assert (fleet.waiting(), {fleet.state(name) for name in NAMES}) == ([], {ASLEEP})


@upgrades
def test_a_bad_release_stops_at_the_first_few_and_the_others_wake_on_the_old(values):
    fleet = Fleet().upgrade(values)
    first, spared = fleet.upgraded(), fleet.waiting()
    for name in first:
        assert fleet.pod(name, node="l4", container=CRASHED).state(name)[1] == "False"

    fleet.upgrade(values)  # a restart of the operator
    assert fleet.wish(spared[0]).state(spared[0]) == WAKING
    fleet.fall_asleep(spared[0])
    assert fleet.upgraded() == first


@upgrades
def test_a_rollback_reaches_the_models_that_the_release_broke(values):
    fleet = Fleet().upgrade(values)
    for name in fleet.upgraded():
        fleet.pod(name, node="l4", container=CRASHED)
    assert fleet.upgrade({"upgrades_at_once": 2}).upgraded() == []


@upgrades
def test_sleepers_that_find_no_room_hold_up_only_other_sleepers(values):
    fleet = Fleet()
    fleet.declare("busy", autoscale=None).serve("busy")
    old = fleet.template("busy")
    first, spared = fleet.upgrade(values).upgraded(), fleet.waiting()
    for name in first:
        fleet.pod(name)
    assert (len(first), fleet.template("busy")) == (2, old)

    for name in first:
        fleet.reconciler.scaler.loop.get(("team", name)).wait.patience_began -= 3600
        fleet.queue["team", name] = None
    fleet.settle()
    assert {fleet.reason(name, "Ready") for name in first} == {"Unschedulable"}
    assert fleet.template("busy") != old
    fleet.serve("busy")
    assert fleet.waiting() == spared

    fleet.wish(spared[0]).pod(spared[0], node="l4", ready=True)
    assert fleet.waiting() == spared[1:]


def test_a_held_sleeper_neither_wakes_nor_moves():
    world = Sleepers().declare(annotations={HOLD: "true"}).fall_asleep()
    template = world.template()
    assert (world.restart(cuda_image="new").state(), world.template()) == (ASLEEP, template)
