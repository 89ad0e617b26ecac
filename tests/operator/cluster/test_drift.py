"""What counts as drift."""

import pytest

from kubefit_operator.cluster.drift import covers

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
