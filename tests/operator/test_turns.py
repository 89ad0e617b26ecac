"""Planning Jobs and upgrades take turns."""

from datetime import UTC, datetime
from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kubefit_core.cluster.names import HOLD, MODEL, QUESTION, UPGRADING
from kubefit_operator.cluster.cache import ClusterCache
from kubefit_operator.planning.job_slots import JobSlots
from kubefit_operator.rollout.upgrades import HELD, Upgrades, is_held
from kubefit_operator.settings import OperatorSettings

VERSIONS = count(1)


def item(key, annotations=()):
    metadata = {
        "namespace": key[0],
        "name": key[1],
        "resourceVersion": str(next(VERSIONS)),
        "creationTimestamp": datetime.now(UTC).isoformat(),
        "annotations": {MODEL: key[1]} | dict(annotations),
    }
    return {"metadata": metadata}


@given(
    st.lists(st.tuples(st.sampled_from("abc"), st.integers(0, 5))), st.integers(1, 4), st.randoms()
)
def test_every_question_is_asked_once_and_only_a_few_at_a_time(models, limit, random):
    questions = {(team, str(n)): f"{team}{kind}" for n, (team, kind) in enumerate(models)}
    jobs, queue, asked, answered, done = (
        ClusterCache(OperatorSettings()).jobs,
        [*questions],
        [],
        set(),
        set(),
    )
    slots = JobSlots(jobs, limit, queue.append)
    while queue or len(jobs):
        if queue and (not len(jobs) or random.random() < 0.7):
            slots.leave(key := queue.pop(random.randrange(len(queue))))
            if questions[key] in answered:
                done.add(key)
            elif not jobs.get(key) and slots.take(key, questions[key]):
                jobs.put(item(key, {QUESTION: questions[key]}))
                asked.append(questions[key])
        else:
            ended = random.choice(list(jobs))["metadata"]
            jobs.forget(key := (ended["namespace"], ended["name"]))
            answered.add(questions[key])
            slots.answered(questions[key])
            done.add(key)
        slots.call_next(key)
        assert len(jobs) <= limit
    assert done == questions.keys()
    assert sorted(asked) == sorted(set(questions.values()))


def test_a_namespace_with_no_job_goes_before_one_with_many():
    jobs, woken = ClusterCache(OperatorSettings()).jobs, []
    slots = JobSlots(jobs, 2, woken.append)
    for name in "12":
        jobs.put(item(("busy", name), {QUESTION: name}))
    assert not slots.are_wanted
    assert not any(slots.take(key, key[1]) for key in [("busy", "3"), ("modest", "4")])
    assert slots.are_wanted
    jobs.forget(("busy", "1"))
    slots.call_next(("busy", "1"))
    assert woken == [("modest", "4")]


def test_an_upgrade_keeps_its_turn_through_a_restart_until_it_has_rolled():
    deployments, woken = ClusterCache(OperatorSettings()).deployments, []
    first, second = ("team", "first"), ("team", "second")
    deployments.put(item(first, {UPGRADING: "true"}))
    upgrades = Upgrades(deployments, 1, woken.append)
    assert upgrades.take_turn(item(second), working=True, serving=True)
    assert upgrades.take_turn(item(("team", "down")), working=False, serving=False) is None
    upgrades.call_next(second, still_planning=False)
    assert not woken

    deployments.put(item(first))
    upgrades.call_next(first, still_planning=False)
    assert woken == [second]
    assert upgrades.take_turn(item(second), working=True, serving=True) is None
    assert upgrades.take_turn(item(first), working=True, serving=True)


def test_a_held_model_has_no_turn():
    held = item(("team", "held"), {HOLD: "true"})
    upgrades = Upgrades(ClusterCache(OperatorSettings()).deployments, 1, print)
    assert upgrades.take_turn(held, working=False, serving=False) == HELD
    assert not upgrades.has_turn(held, item(("team", "held"), {UPGRADING: "true"}))


@pytest.mark.parametrize(("value", "held"), [("", True), ("yes", True), (" False", False)])
def test_any_hold_but_false_holds(value, held):
    assert is_held(item(("team", "qwen"), {HOLD: value})) == held
