"""A few planning Jobs run at a time."""

from hypothesis import given
from hypothesis import strategies as st

from kubefit_operator.clock import Clock
from kubefit_operator.cluster.cache import ClusterCache
from kubefit_operator.planning.job_slots import JobSlots
from kubefit_operator.settings import OperatorSettings
from tests.operator.builders import item


@given(st.lists(st.sampled_from("abc")), st.integers(1, 4), st.randoms())
def test_every_model_gets_one_job_and_only_a_few_at_a_time(namespaces, limit, random):
    models = [(namespace, str(number)) for number, namespace in enumerate(namespaces)]
    jobs, queue, started, done = ClusterCache(OperatorSettings()).jobs, [*models], [], set()
    slots = JobSlots(jobs, limit, queue.append, Clock())
    while queue or len(jobs):
        if queue and (not len(jobs) or random.random() < 0.7):
            slots.stop_waiting(key := queue.pop(random.randrange(len(queue))))
            if key not in done and not jobs.get(key) and slots.take(key):
                jobs.put(item(key))
                started.append(key)
        else:
            ended = random.choice(list(jobs))["metadata"]
            jobs.forget(key := (ended["namespace"], ended["name"]))
            done.add(key)
        slots.wake_next(key)
        assert len(jobs) <= limit
    assert done == set(models)
    assert sorted(started) == sorted(models)


def test_a_namespace_with_no_job_goes_before_one_with_many():
    jobs, woken = ClusterCache(OperatorSettings()).jobs, []
    slots = JobSlots(jobs, 2, woken.append, Clock())
    for name in "12":
        jobs.put(item(("busy", name)))
    assert not slots.are_wanted
    assert not any(slots.take(key) for key in [("busy", "3"), ("modest", "4")])
    assert slots.are_wanted
    jobs.forget(("busy", "1"))
    slots.wake_next(("busy", "1"))
    assert woken == [("modest", "4")]
