import shutil

from bench.flags import FLAGS
from bench.page import PAGE, record
from bench.report import row
from bench.workloads import WORKLOADS
from bench.workloads.base import Figure


def test_a_row_has_each_rounds_ratio_whether_more_or_less_is_better():
    ours = [Figure(1, {"{:.0%} more": 0.1}), Figure(4, {"{:.0%} more": 0.3})]
    theirs = [Figure(2), Figure(2)]
    assert row(WORKLOADS["editing"], "with n-grams", ours, theirs).split(" | ") == [
        "| Editing; llama-server with n-grams (tokens/s)",
        "2.50 (1.00–4.00)<br>20% more",  # noqa: RUF001
        "2.00 (2.00–2.00)",  # noqa: RUF001
        "1.25× (0.50–2.00) |",  # noqa: RUF001
    ]
    assert row(WORKLOADS["gap"], "", ours[1:], theirs[1:]).endswith("| 0.50× |")


def test_a_partial_run_changes_only_its_own_row_and_bar(tmp_path):
    page = shutil.copy(PAGE, tmp_path / PAGE.name)
    record([], page)
    assert page.read_text() == PAGE.read_text()
    record([row(WORKLOADS[name], "", [Figure(1)], [Figure(2)]) for name in ("gap", "start")], page)
    before = page.read_text()
    bars = page.with_suffix(".svg").read_text().count("<rect")

    record([row(WORKLOADS["gap"], "", [Figure(1)], [Figure(7.77)])], page)
    lines = zip(before.splitlines(), page.read_text().splitlines(), strict=True)
    [changed] = [new for old, new in lines if new != old]
    assert changed.startswith("| Worst gap") and changed.endswith("| 7.77× |")
    chart = page.with_suffix(".svg").read_text()
    assert ">7.77×<" in chart and chart.count("<rect") == bars


def test_every_workload_has_flags_for_llama_server():
    assert FLAGS.keys() == WORKLOADS.keys()
