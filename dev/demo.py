"""From `kubectl apply` to a streamed answer, inside dev/cluster. Takes an optional namespace."""

import json
import os
import subprocess
import sys
import time
from typing import Any

import openai
import yaml

from dev import models
from kubefit_cli import table
from kubefit_core.plan import Plan

NAME = "smollm2"
QUESTION = "What is the capital of France, and what is it known for?"
_READY_SECONDS = 300


def model_deployment() -> dict[str, Any]:
    url = f"{os.environ['KUBEFIT_FILES_URL']}/{models.chat().name}"
    return {
        "apiVersion": "kubefit.dev/v1alpha1",
        "kind": "ModelDeployment",
        "metadata": {"name": NAME},
        "spec": {"model": url, "placement": "cpu", "concurrency": 16},
    }


def api_url(status: dict[str, Any]) -> str:
    return f"{status['url']}/v1"


def main(namespace: str = "default") -> None:
    def kubectl(*arguments: str, stdin: str | None = None) -> str:
        command = ["kubectl", "--namespace", namespace, *arguments]
        return subprocess.check_output(command, input=stdin, text=True)

    def await_condition(kind: str) -> dict[str, Any]:
        """Prints each new state of the condition until it is true, and gives the status."""
        deadline, shown = time.monotonic() + _READY_SECONDS, None
        while time.monotonic() < deadline:
            resource = json.loads(kubectl("get", "modeldeployment", NAME, "-o", "json"))
            status: dict[str, Any] = resource.get("status", {})
            for condition in status.get("conditions", []):
                if condition["type"] != kind:
                    continue
                if condition["status"] == "True":
                    return status
                if condition["message"] != shown:
                    shown = condition["message"]
                    print(f"{condition['reason']}: {shown}", flush=True)
            time.sleep(0.5)
        sys.exit(f"Not {kind} in time.\n{kubectl('describe', 'modeldeployments,pods')}")

    _step("kubectl apply")
    manifest = yaml.safe_dump(model_deployment(), sort_keys=False)
    print(manifest, kubectl("apply", "-f", "-", stdin=manifest), sep="\n", end="")

    _step("A Job reads the model's header and plans its memory")
    table.show(Plan.model_validate(await_condition("Planned")["plan"]))

    _step("The pod downloads the model and verifies the plan")
    url = api_url(await_condition("Ready"))
    print(kubectl("get", "modeldeployments"), end="")

    _step(f"Asking {url}: {QUESTION}")
    _stream_answer(url)


def _step(title: str) -> None:
    print(f"\n==> {title}", flush=True)


def _stream_answer(url: str) -> None:
    # A Service can take a moment to route to a pod that has just become Ready.
    client = openai.OpenAI(base_url=url, api_key="none", max_retries=5)
    chunks = client.chat.completions.create(
        model=NAME,
        messages=[{"role": "user", "content": QUESTION}],
        temperature=0,
        max_tokens=200,
        stream=True,
    )
    for chunk in chunks:
        print(chunk.choices[0].delta.content or "", end="", flush=True)
    print("\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
