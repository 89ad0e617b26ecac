"""A download's progress, from the line that a pod logs to what the operator reads."""

import asyncio
from unittest.mock import AsyncMock

import pytest

from kubefit_core.sources import progress
from kubefit_operator.cluster import polling
from tests.operator.builders import NOW, pod, pods


@pytest.mark.parametrize(
    ("reports", "expected"),
    [([], "None"), ([0, 1], "downloading the model (25% of 4.0 GiB)"), ([1, 4], "None")],
    ids=["not begun", "under way", "finished"],
)
def test_the_last_record_in_the_log_counts(reports, expected):
    lines = []
    with progress.shown(lambda line: lines.append(f"INFO qwen: {line}")) as report:
        for gibibytes in reports:
            report(gibibytes << 30, 4 << 30)
    cluster = AsyncMock(**{"log.return_value": "\n".join([*lines, "a warning {}", ""])})
    running = pods(pod("a", node="l4", container={"state": {"running": {}}}))
    assert str(asyncio.run(polling.startup(cluster, running, NOW)).download) == expected
