"""The answers of planning Jobs, and the tries after a failure."""

from datetime import UTC, datetime, timedelta

from hypothesis import given
from hypothesis import strategies as st

from kubefit_core.cluster import api
from kubefit_core.planning_job import PlanAnswer
from kubefit_operator.planning import job
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.records.failure import PlanningFailure
from tests.operator.builders import NOW
from tests.operator.world import World


@given(st.lists(st.text() | st.sampled_from(["{}", "[]", '{"version": 9, "error": "x"}'])))
def test_the_answer_is_found_among_other_lines(noise):
    answer = PlanAnswer(error="gone\u2028away")
    assert job.answer_in("\n".join([*noise, answer.to_json(), *noise])) == answer
    assert job.answer_in("\n".join(noise)) is None


def test_retries_back_off_to_ten_minutes():
    last, waits = None, []
    for _ in range(9):
        last = PlanningFailure.to_retry("job", Finding(Reason.SOURCE_ERROR, "404."), last, NOW)
        last = PlanningFailure.on({"status": {"planning": last.to_dict()}})
        waits.append((last.retry_at - NOW).total_seconds())
    assert waits == [5, 10, 20, 40, 80, 160, 320, 600, 600]


def test_a_twins_answer_is_taken_only_while_it_is_fresh():
    world = World()
    world.declare("a")
    world.declare("twin", model="hf://org/a")
    assert (len(world.asked), world.stored("twin").plans) == (1, world.stored("a").plans)

    world.clock.now = lambda: datetime.now(UTC) + timedelta(seconds=61)
    world.planner = lambda _: PlanAnswer(error="it answered 401")
    world.declare("late", model="hf://org/a")
    assert world.reason("late", "Planned") == "SourceError"
    assert len(world.every(api.DEPLOYMENTS)) == 2


def test_twins_that_come_together_share_one_job_and_so_do_their_upgrades():
    world = World()
    for name in "abc":
        metadata = {"namespace": "team", "name": name}
        world.put(api.MODELS, {"metadata": metadata, "spec": {"model": "hf://org/a"}})
    world.settle()
    assert (len(world.asked), len(world.every(api.DEPLOYMENTS))) == (1, 3)

    world.start(cuda_image="new")
    world.settle()
    assert (len(world.asked), {world.stored(name).image for name in "abc"}) == (2, {"new"})
