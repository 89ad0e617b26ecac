"""What is done about a pod with no node."""

from datetime import datetime, timedelta

import pytest

from kubefit_operator.cluster.pods import node_of
from kubefit_operator.planning.job import Progress
from kubefit_operator.rollout import unschedulable
from kubefit_operator.rollout.remedies import Stopwatches
from kubefit_operator.rollout.unschedulable import Remedy
from kubefit_operator.settings import Patience
from kubefit_operator.state import Situation
from kubefit_operator.status import diagnosis
from tests.operator.builders import NOW, inventory, pod, pods, stored
from tests.operator.machines import whole

L4, T4 = whole("l4", "L4", 2), whole("t4", "T4")
OLD = pod("old", "old", node="l4", ready=True)
ANOTHERS = pod("anothers", "theirs", node="l4")
REFUSED = {"phase": "Failed", "message": "maximum request size for shared resources is 1; found 3"}


@pytest.mark.parametrize(
    ("ours", "others", "expected"),
    [
        ([OLD, pod("new")], [ANOTHERS], Remedy.MAKE_ROOM),
        ([OLD, pod("new", gpus=2)], [], Remedy.MAKE_ROOM),
        ([OLD, pod("new", gpus=2)], [ANOTHERS], Remedy.MOVE),
        ([pod("old", "old", node="t4", ready=True), pod("new")], [], Remedy.MOVE),
        ([pod("new")], [ANOTHERS], Remedy.MOVE),
        ([pod("first", node="l4"), pod("second")], [ANOTHERS], None),
    ],
    ids=["swap", "grow", "would not help", "other cards", "no old pod", "a replica too many"],
)
def test_an_old_pod_is_stopped_only_if_that_makes_room(ours, others, expected):
    cluster = inventory(L4, T4)
    held = unschedulable.usable_nodes(set(map(node_of, pods(*ours).outdated)), stored(L4), cluster)
    nodes = [cluster.nodes[name] for name in held]
    assert unschedulable.remedy(pods(*ours), nodes, ours + others) == expected


@pytest.mark.parametrize(
    ("deadline", "stuck"), [("2030-01-01T00:05", False), ("2029-01-01T00:00", True)]
)
def test_a_draining_pod_is_waited_for_until_its_deadline(deadline, stuck):
    draining = pod("old", "old", node="l4")
    draining["metadata"]["deletionTimestamp"] = f"{deadline}:00Z"
    assert unschedulable.is_stuck(pods(draining, pod("new"))) == stuck


def test_a_rollout_restart_is_a_rollout():
    before, after = pod("before", node="l4", ready=True), pod("after")
    after["metadata"] |= {"labels": {"pod-template-hash": "2"}, "creationTimestamp": "2029-06"}
    assert (pods(after, before).current, pods(after, before).outdated) == ([after], [before])


def test_old_pods_stay_until_room_is_needed_unless_none_could_serve():
    unready = pod("old", "old", node="l4", container={"state": {"running": {}}})
    crashing = pod("old", "old", node="l4")
    assert [unschedulable.max_unavailable(pods(OLD), room) for room in (0, 1, 2)] == [0, 1, 2]
    assert unschedulable.max_unavailable(pods(crashing, pod("new")), 0) == "100%"
    assert unschedulable.max_unavailable(pods(crashing, pod("new", node="l4")), 0) == 0
    assert unschedulable.max_unavailable(pods(unready, pod("new")), 0) == 0
    assert unschedulable.max_unavailable(pods(pod("new", node="l4")), 1) == 0
    assert unschedulable.room_made({}) == 0


def test_no_old_pod_is_stopped_for_a_node_that_the_new_one_could_not_use():
    cordoned = L4 | {"spec": {"unschedulable": True}}
    assert not unschedulable.usable_nodes({"l4"}, stored(L4), inventory(cordoned))


def test_a_pod_that_a_queue_holds_back_is_not_stuck():
    gated = pod("new")
    gated["status"]["conditions"][1]["reason"] = "SchedulingGated"
    assert not unschedulable.is_stuck(pods(OLD, gated))


def test_patience_is_longer_for_a_pool_and_after_each_lap():
    two_shapes = stored(L4, units=[1, 2])
    moved = [two_shapes.model_copy(update={"moves": moves}) for moves in (0, 1, 2, 99)]
    assert [plan.plan.units for plan in moved] == [1, 2, 1, 2]
    assert [unschedulable.patience_seconds(plan, Patience()) for plan in moved] == [
        60,
        60,
        120,
        960,
    ]
    pooled = stored(settings={"gpuPools": [{"product": "L4", "nodeSelector": {"pool": "l4"}}]})
    assert unschedulable.patience_seconds(pooled, Patience()) == 600


def test_a_stopwatch_starts_again_when_the_pods_change():
    watches, deployment = Stopwatches(), {"metadata": {"generation": 1}}
    seen = [(pods(OLD, pod("new")), 0), (pods(OLD, pod("new")), 70), (pods(pod("new")), 80)]
    assert [watches.seconds(("a", "b"), each, deployment, now) for each, now in seen] == [0, 70, 0]


def test_pods_whose_slices_are_refused_are_not_made_for_ever():
    assert unschedulable.replicas(2, pods(pod("new", node="l4", **REFUSED))) == 0
    assert unschedulable.replicas(2, pods(pod("old", "old", node="l4", **REFUSED))) == 2
    assert "multipleSlices" in pods(pod("new", node="l4", **REFUSED)).trouble("server").message


@pytest.mark.parametrize(
    ("why", "sharers", "expected"),
    [
        ("1 node(s) didn't match pod affinity rules", [], Remedy.MAKE_ROOM),
        ("1 node(s) didn't match pod affinity rules", ["another model"], Remedy.MOVE),
        ("1 node(s) didn't match PersistentVolume's node affinity", [], Remedy.MOVE),
    ],
)
def test_an_old_pod_lets_go_of_a_claim_that_alone_keeps_the_new_one_waiting(why, sharers, expected):
    old, new = pod("old", "old", node="t4", ready=True), pod("new")
    others = [pod(name, "theirs", node="t4") for name in sharers]
    for each in (old, new, *others):
        each["metadata"]["labels"]["kubefit.dev/claim-1"] = "mounted"
    new["status"]["conditions"][1]["message"] = why
    assert unschedulable.remedy(pods(old, new), [], [old, *others]) == expected


def test_no_second_old_pod_goes_while_the_first_ones_replacement_loads():
    assert not unschedulable.is_stuck(pods(OLD, pod("loading", node="l4"), pod("surge")))
    assert unschedulable.is_stuck(pods(OLD, pod("loaded", node="l4", ready=True), pod("surge")))


def test_other_cards_are_no_remedy_for_a_volume():
    waiting = pod("new")
    waiting["status"]["conditions"][1]["message"] = 'persistentvolumeclaim "models" not found.'
    assert not unschedulable.is_stuck(pods(waiting))
    assert "waits for a volume" in pods(waiting).trouble("server").message


@pytest.mark.parametrize(
    ("needed", "replicas", "expected"),
    [(1, 1, Remedy.MAKE_ROOM), (2, 1, None), (1, 2, None)],
    ids=["swap", "would not help", "one has gone already"],
)
def test_an_old_pod_makes_room_in_a_quota(needed, replicas, expected):
    gpus = "requests.nvidia.com/gpu"
    refusal = f"exceeded quota: q, requested: {gpus}={needed}, used: {gpus}=4, limited: {gpus}=4"
    now = Situation(Progress(), None, pods(OLD), {}, replicas)
    assert unschedulable.quota_remedy(now, *diagnosis.quota(refusal)) == expected


def test_a_drain_waits_for_a_replica_only_so_long():
    def lost(*each, seconds):
        now = Situation(Progress(), None, pods(pod("up", node="l4", ready=True), *each), {}, 2)
        born = datetime.fromisoformat(OLD["metadata"]["creationTimestamp"])
        return unschedulable.lost(now, 60, born + timedelta(seconds=seconds))

    assert [lost(pod("homeless"), seconds=s) for s in (59, 60)] == [0, 1]
    assert [lost(pod("loading", node="l4"), seconds=s) for s in (60, 3600)] == [0, 1]
    assert lost(seconds=3600) == 0, "a pod that was just evicted is about to be replaced"


def test_no_old_pod_goes_from_a_node_that_has_room_already():
    waiting = pod("new")
    waiting["status"]["conditions"][1]["message"] = "didn't match PersistentVolume's node affinity"
    assert (
        unschedulable.remedy(pods(OLD, waiting), [inventory(L4).nodes["l4"]], [OLD]) == Remedy.MOVE
    )


def test_a_replica_that_has_only_now_failed_is_still_waited_for():
    failing = pod("failing", node="l4")
    failing["status"]["conditions"][0]["lastTransitionTime"] = NOW.isoformat()
    assert unschedulable.lost(Situation(Progress(), None, pods(OLD, failing), {}, 2), 60, NOW) == 0
