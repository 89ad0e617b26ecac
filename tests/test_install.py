"""kubefit works as a user gets it: in a new environment, away from the checkout."""

import json
import os
import socket
import subprocess
import sys
import time
import venv
from pathlib import Path

import httpx2
import openai
import pytest

from dev import models

pytestmark = pytest.mark.slow

REPO = Path(__file__).parents[1]


def run(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel(folder):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", folder, REPO)
    [built] = folder.glob("kubefit-*.whl")
    return built


def git_url(folder):
    """A repository of the working tree, so that uncommitted changes are tested too."""
    env = {"PATH": os.environ["PATH"], "GIT_DIR": folder / "kubefit.git", "GIT_WORK_TREE": REPO}
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init", "--quiet"], ["add", "--all"], [*author, "commit", "-m", "Snapshot"]):
        run("git", *arguments, env=env, cwd=REPO)
    return f"git+{env['GIT_DIR'].as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def kubefit(request, tmp_path_factory):
    """The installed command. Only the engine's wheel is reused: it takes minutes to compile."""
    folder = tmp_path_factory.mktemp("install")
    venv.create(folder / "venv", with_pip=True, symlinks=True)
    engine = Path(run(REPO / "dev/engine", "wheel").strip())
    run(
        folder / "venv/bin/pip",
        "install",
        "--no-compile",
        f"--constraint={REPO / 'constraints.txt'}",
        f"--find-links={engine.parent}",
        "--only-binary=llama-cpp-python",
        request.param(folder),
    )
    return folder / "venv/bin/kubefit"


@pytest.fixture(autouse=True)
def away_from_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)


def test_plan_sizes_a_model_for_a_card(kubefit):
    plan = json.loads(run(kubefit, "plan", models.chat(), "--gpu", "L4", "-o", "json"))

    [gpu] = plan["gpus"]
    assert plan["fits"]
    assert plan["gpuLayers"] == plan["layers"]
    assert gpu["weightsBytes"] == pytest.approx(models.chat().stat().st_size, rel=0.02)


def test_serve_answers(kubefit):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = [kubefit, "serve", models.chat(), "--name", "small", "--port", str(port)]
    with subprocess.Popen(command) as server:
        try:
            await_ready(server, f"http://127.0.0.1:{port}/readyz")
            client = openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="none")
            answer = client.chat.completions.create(
                model="small",
                messages=[{"role": "user", "content": "What is the capital of France?"}],
                temperature=0,
                max_tokens=20,
            )
        finally:
            server.terminate()

    assert "Paris" in answer.choices[0].message.content


def await_ready(server, url):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        try:
            return httpx2.get(url).raise_for_status()
        except httpx2.HTTPError:
            time.sleep(0.2)
    pytest.fail("The server did not become ready")
