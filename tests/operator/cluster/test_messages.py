"""Kubernetes' English, as typed values."""

import pytest

from kubefit_core.cluster.pod import Pod
from kubefit_operator.cluster.diagnosis import why_rejected
from kubefit_operator.cluster.messages import Rejection, SchedulerReport
from tests.operator.builders import pod


def report(message):
    waiting = pod("waiting")
    waiting["status"]["conditions"][1]["message"] = message
    return SchedulerReport.on(Pod.of(waiting))


def test_what_is_lacking_is_read_without_the_words_on_preemption():
    said = "0/3 nodes are available: 1 Insufficient memory, 2 Insufficient nvidia.com/gpu."
    found = report(f"{said} preemption: 0/3 nodes are available: 3 Insufficient cpu.")
    assert (found.text, found.lacking) == (said, {"memory", "nvidia.com/gpu"})


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("1 cannot allocate all claims", {"lacks_devices"}),
        ('persistentvolumeclaim "models" not found', {"mentions_volume", "awaits_volume"}),
        ("1 node(s) had no available volume zone", {"mentions_volume", "volume_is_elsewhere"}),
        ("1 node(s) didn't match pod affinity rules", {"fails_pod_affinity"}),
        ("words of a later release", set()),
    ],
)
def test_each_cause_is_told_apart(message, expected):
    assert {name for name, value in vars(report(message)).items() if value is True} == expected


def test_a_quota_is_read_and_worded_without_the_pods_name():
    rejection = Rejection.of(
        'pods "a-1" is forbidden: exceeded quota: team, requested: pods=1,requests.memory=2Gi, '
        "used: pods=4,requests.memory=7Gi, limited: pods=4,requests.memory=8Gi"
    )
    assert rejection.quota.allowed == {"pods": "4", "requests.memory": "8Gi"}
    assert why_rejected(rejection).startswith(
        "The namespace is over its quota team: a pod needs pods=1,requests.memory=2Gi, and "
        "pods=4,requests.memory=7Gi of pods=4,requests.memory=8Gi is in use."
    )
    assert Rejection.of('Error creating: pods "a-1" is forbidden: no') == Rejection("no", None)
