"""kubefit works as a user gets it: in a new environment, away from the checkout."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import openai
import pytest

from dev import models
from dev.serving import Server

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


def test_serve_answers(kubefit, monkeypatch):
    # Server runs the command in this interpreter.
    monkeypatch.setattr(sys, "executable", str(kubefit.with_name("python")))
    with Server(models.chat(), "--name", "small", "--cpu", 1) as server:
        client = openai.OpenAI(base_url=f"{server.ready().url}/v1", api_key="none")
        answer = client.chat.completions.create(
            model="small",
            messages=[{"role": "user", "content": "What is the capital of France?"}],
            temperature=0,
            max_tokens=20,
        )

    assert server.process.args[0] == str(kubefit.with_name("python"))
    assert "Paris" in answer.choices[0].message.content
