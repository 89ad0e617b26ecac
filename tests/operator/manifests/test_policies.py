"""The disruption budget and the NetworkPolicy."""

import pytest

from kubefit_operator.manifests import policies
from tests.operator.builders import OWNER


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
