"""What the download container leaves behind, and what the operator makes of it."""

import os
import subprocess
import sys

from kubefit_core import pod as inside
from kubefit_core.cluster.pod import Pod
from kubefit_core.files import ModelFile
from kubefit_operator.cluster import diagnosis
from tests.operator import builders as b
from tests.operator.machines import whole


def trouble_after(message):
    download = {"name": "download", "state": {"terminated": {"exitCode": 1, "message": message}}}
    return diagnosis.trouble(Pod.of(b.pod("a", node="l4", initContainerStatuses=[download])))


def test_a_download_that_fails_is_a_source_error(tmp_path):
    missing = ModelFile(url=str(tmp_path / "missing.gguf"), size=1)
    plan, log = b.stored(whole("l4", "L4")).plan.changed(files=(missing,)), tmp_path / "log"
    variables = {inside.PLAN_ENV: plan.to_json(), inside.TERMINATION_LOG_ENV: str(log)}
    command = [sys.executable, "-m", "kubefit_cli", "download"]
    ended = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)

    finding = trouble_after(log.read_text())
    assert (ended.returncode, finding.reason) == (1, "SourceError")
    assert ended.stderr.rstrip(".\n") == f"error: {finding.message.rstrip('.')}"


def test_any_other_ending_is_a_crash():
    finding = trouble_after("Traceback\nMemoryError\n")
    assert finding == ("Crashing", "Pod a exited with status 1: MemoryError.")
