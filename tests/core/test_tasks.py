from string import Formatter
from typing import get_args

from kubefit_core.plan import Plan
from kubefit_core.tasks import TASKS, Task


def test_every_task_has_a_row():
    assert tuple(TASKS) == get_args(Task)


def test_a_summary_names_only_fields_of_a_plan():
    for profile in TASKS.values():
        named = {name for _, name, _, _ in Formatter().parse(profile.summary) if name}
        assert named <= set(Plan.model_fields)
