"""What counts as drift, and the policies among the children."""

import pytest

from kubefit_operator.cluster.drift import covers
from kubefit_operator.manifests import policies
from tests.operator.builders import OWNER

OURS = {"name": "server", "args": ["serve"]}
WANTED = {"selector": {"id": "1"}, "containers": [OURS], "empty": ""}


@pytest.mark.parametrize(
    ("change", "is_drift"),
    [
        ({"aDefault": 1}, False),
        ({"containers": [{"name": "sidecar"}, OURS | {"aDefault": 1}]}, False),
        ({"containers": [OURS | {"args": ["serve", "--more"]}]}, True),
        ({"containers": [{"name": "renamed"}]}, True),
        ({"selector": {"id": "1", "narrower": "yes"}}, True),
        ({"empty": "true"}, True),
    ],
)
def test_a_changed_field_is_drift_and_anothers_addition_is_not(change, is_drift):
    assert covers(WANTED | change, WANTED) != is_drift


def test_an_empty_list_of_rules_that_the_api_server_dropped_is_no_drift():
    assert covers({}, {"ingress": []})
    assert not covers({"ingress": [{}]}, {"ingress": []})


@pytest.mark.parametrize(
    ("selector", "selects"),
    [
        (None, False),
        ({}, True),
        ({"matchLabels": {"team": "search"}}, True),
        ({"matchLabels": {"team": "ads"}}, False),
        ({"matchExpressions": [{"key": "team", "operator": "Exists"}]}, True),
        ({"matchExpressions": [{"key": "team", "operator": "NotIn", "values": ["search"]}]}, False),
    ],
)
def test_a_users_budget_is_recognised(selector, selects):
    assert policies.selects({"spec": {"selector": selector}}, {"team": "search"}) == selects


def test_a_policy_with_no_callers_admits_nobody():
    assert policies.network_policy(OWNER, ())["spec"]["ingress"] == []
