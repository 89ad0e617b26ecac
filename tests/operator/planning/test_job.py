"""The answers of planning Jobs, and the tries after a failure."""

from hypothesis import given
from hypothesis import strategies as st

from kubefit_core.planning_job import PlanAnswer
from kubefit_operator.planning import job
from kubefit_operator.reasons import Finding, Reason
from kubefit_operator.records.failure import PlanningFailure
from tests.operator.builders import NOW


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
