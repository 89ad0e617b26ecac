"""A few models at a time take an upgrade."""

import pytest

from kubefit_core.cluster.names import HOLD, UPGRADING
from kubefit_operator.cluster.cache import ClusterCache
from kubefit_operator.rollout.upgrades import UpgradeSlots, is_held
from kubefit_operator.settings import OperatorSettings
from kubefit_operator.state import UpgradeWait
from tests.operator.builders import item


def test_an_upgrade_keeps_its_slot_through_a_restart_until_it_has_rolled():
    deployments, woken = ClusterCache(OperatorSettings()).deployments, []
    first, second = ("team", "first"), ("team", "second")
    deployments.put(item(first, {UPGRADING: "true"}))
    upgrades = UpgradeSlots(deployments, 1, woken.append)
    assert upgrades.take(item(second), working=True, serving=True)
    assert upgrades.take(item(("team", "down")), working=False, serving=False) is None
    upgrades.wake_next(second, still_planning=False)
    assert not woken

    deployments.put(item(first))
    upgrades.wake_next(first, still_planning=False)
    assert woken == [second]
    assert upgrades.take(item(second), working=True, serving=True) is None
    assert upgrades.take(item(first), working=True, serving=True)


def test_a_held_model_has_no_slot():
    held = item(("team", "held"), {HOLD: "true"})
    upgrades = UpgradeSlots(ClusterCache(OperatorSettings()).deployments, 1, print)
    assert upgrades.take(held, working=False, serving=False) == UpgradeWait.HELD
    assert not upgrades.has_slot(held, item(("team", "held"), {UPGRADING: "true"}))


@pytest.mark.parametrize(("value", "held"), [("", True), ("yes", True), (" False", False)])
def test_any_hold_but_false_holds(value, held):
    assert is_held(item(("team", "qwen"), {HOLD: value})) == held
