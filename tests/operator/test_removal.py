"""What is taken out of the Helm values is taken out of a model's NetworkPolicy.

tests/cluster/test_restore.py has the removals that depend on the API server's own merging.
"""

import pytest

from kubefit_core.cluster import api
from tests.operator.world import World

TEAM = {"matchLabels": {"team": "search"}}
APP = {"matchLabels": {"app": "chat"}}
BLOCK = {"cidr": "10.0.0.0/8"}


def fenced(*callers):
    world = World()
    world.start(allowed_callers=callers)
    world.declare("a")
    world.serve("a")
    return world


def peers(world):
    [policy] = world.every(api.NETWORK_POLICIES)
    return [peer for rule in policy["spec"]["ingress"] for peer in rule["from"]]


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ([{"namespaceSelector": TEAM, "podSelector": APP}], [{"podSelector": APP}]),
        ([{"namespaceSelector": {}, "podSelector": APP}], [{"podSelector": APP}]),
        ([{"podSelector": APP}], [{"namespaceSelector": {}, "podSelector": APP}]),
        ([{"namespaceSelector": TEAM}], [{"namespaceSelector": {}}]),
        ([{"ipBlock": BLOCK | {"except": ["10.1.0.0/16"]}}], [{"ipBlock": BLOCK}]),
        ([{"podSelector": APP}, {"ipBlock": BLOCK}], [{"podSelector": APP}]),
        ([{"podSelector": APP}], []),
    ],
    ids=str,
)
def test_a_policy_follows_the_values_and_then_rests(before, after):
    world = fenced(*before)

    world.start(allowed_callers=after)
    world.settle()
    assert peers(world) == after

    writes = world.writes
    world.start(allowed_callers=after)
    world.settle()
    assert world.writes == writes


def test_a_policy_that_someone_widens_is_narrowed_again():
    world = fenced({"podSelector": APP})
    [policy] = world.every(api.NETWORK_POLICIES)
    [rule] = policy["spec"]["ingress"]
    wider = rule | {"from": [{"namespaceSelector": {}, "podSelector": APP}]}

    world.put(api.NETWORK_POLICIES, policy | {"spec": policy["spec"] | {"ingress": [wider]}})
    world.settle()

    assert peers(world) == [{"podSelector": APP}]


def test_a_policy_is_narrowed_although_a_stranger_has_taken_the_services_name():
    world = fenced({"podSelector": APP}, {"ipBlock": BLOCK})
    world.put(api.SERVICES, {"kind": "Service", "metadata": {"namespace": "team", "name": "a"}})

    world.start(allowed_callers=[{"podSelector": APP}])
    world.settle()

    assert world.reason("a", "Planned") == "NameTaken"
    assert peers(world) == [{"podSelector": APP}]
