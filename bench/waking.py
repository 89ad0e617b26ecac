"""`dev/cluster run python -m bench.waking`: what a request waits for beyond its pod's own start.

That start runs from the pod's having a node until its server logs that the model is loaded.
"""

import argparse
import json
import os
import secrets
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import cycle, islice, pairwise
from pathlib import Path

import httpx2

from dev import tiny
from dev.generate import ROOT
from dev.serving import eventually
from kubefit_core.cluster.names import API_VERSION, KIND, Object

_NAMESPACE = "bench-waking"
_GATEWAY = f"http://kubefit-gateway.kubefit-system.svc:8000/{_NAMESPACE}"
# Until the kubelet has finished with a pod's start. Before that it is slow to stop the pod.
_IDLE_SECONDS = 3.5


def _run(*command: str, stdin: str = "", namespace: str = _NAMESPACE) -> str:
    return subprocess.check_output([*command, f"--namespace={namespace}"], input=stdin, text=True)


def _apply(name: str, kind: str, namespace: str = _NAMESPACE, **fields: Object) -> None:
    version = API_VERSION if kind == KIND else "v1"
    body = {"apiVersion": version, "kind": kind, "metadata": {"name": name}} | fields
    _run("kubectl", "apply", "-f", "-", stdin=json.dumps(body), namespace=namespace)


@contextmanager
def _gateway() -> Iterator[httpx2.Client]:
    key, system = secrets.token_hex(16), "kubefit-system"
    _apply(_NAMESPACE, "Secret", system, stringData={"all": f"{key} *"})
    values = "--reuse-values", f"--set=gateway.keysSecret={_NAMESPACE}", "--wait"
    _run("helm", "upgrade", "kubefit", str(ROOT / "charts/kubefit"), *values, namespace=system)
    _run("kubectl", "delete", f"namespace/{_NAMESPACE}", "--ignore-not-found")  # of the last run
    _apply(_NAMESPACE, "Namespace")
    client = httpx2.Client(
        base_url=_GATEWAY, headers={"Authorization": f"Bearer {key}"}, timeout=99
    )

    def admits() -> bool:
        with suppress(httpx2.TransportError):
            return client.get("/v1/models").is_success
        return False

    try:
        eventually(admits)
        yield client
    finally:
        _run("kubectl", "delete", f"namespace/{_NAMESPACE}", "--wait=false", namespace="")
        _run("helm", "rollback", "kubefit", namespace=system)


@contextmanager
def _steps() -> Iterator[dict[str, dict[str, float]]]:
    """When each pod was first seen made, placed, dismissed and ended."""
    marks = "{.spec.nodeName},{.metadata.deletionTimestamp},{.status.phase}"
    shape = f'jsonpath={{.metadata.name}},{marks}{{"\\n"}}'
    command = ["kubectl", "get", "pods", "--watch", f"--namespace={_NAMESPACE}", "-o", shape]
    seen: dict[str, dict[str, float]] = defaultdict(dict)

    def follow(lines: Iterator[str]) -> None:
        for line in lines:
            name, node, deleted, phase = line.strip().split(",")
            reached = {"made": True, "placed": node, "dismissed": deleted}
            for step, is_reached in (reached | {"ended": phase == "Succeeded"}).items():
                if is_reached:
                    seen[step].setdefault(name, time.time())

    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as watch:
        threading.Thread(target=follow, args=(watch.stdout,), daemon=True).start()
        try:
            yield seen
        finally:
            watch.terminate()


def _loaded_at(pod: str) -> float:
    log = _run("kubectl", "logs", pod, "--timestamps").splitlines()
    [line] = (line for line in log if " is ready (" in line)
    return datetime.fromisoformat(line.split()[0]).timestamp()


def _measure(
    title: str, client: httpx2.Client, names: list[str], pause: float, *, used: bool = False
) -> None:
    """With `used`, the other model answers a request after the pause."""

    def ask(name: str) -> None:
        body = {"model": name, "prompt": "Hello", "max_tokens": 1}
        answer = client.post("/v1/completions", json=body).raise_for_status().json()
        assert answer["usage"]["completion_tokens"] == 1 and answer["choices"][0]["text"], answer

    rows, asleep = [], len(set(names)) == 1
    with _steps() as seen:
        for index, name in enumerate(names):
            if asleep:
                eventually(lambda: not _run("kubectl", "get", "pods", "-oname"))
            # Spread over the kubelet's one-second cycle.
            time.sleep(pause and pause + index / len(names))
            if used:
                ask(*set(names) - {name})
            began = time.time()
            ask(name)
            answered = time.time()
            steps = ["made", *["dismissed", "ended"] * (not asleep), "placed"]
            times = {"asked": began} | {step: max(seen[step].values()) for step in steps}
            times["loaded"] = _loaded_at(max(seen["placed"], key=seen["placed"].__getitem__))
            times["answered"] = answered
            row = {f"{a} to {b}": times[b] - times[a] for a, b in pairwise(times)}
            row["in all"] = answered - began
            rows.append(row | {"added": row["in all"] - row["placed to loaded"]})
    print(f"{title}: seconds, as the median and the range")
    for part in rows[0]:
        taken = [row[part] for row in rows]
        print(f"  {part:20}{statistics.median(taken):.2f} ({min(taken):.2f} to {max(taken):.2f})")
    sys.stdout.flush()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=5)
    rounds, served = parser.parse_args().rounds, Path(os.environ["KUBEFIT_FILES"])
    with tempfile.TemporaryDirectory(dir=served) as folder, _gateway() as client:
        Path(folder).chmod(0o755)
        path = tiny.make("dense", Path(folder)).relative_to(served)
        spec = {"model": f"{os.environ['KUBEFIT_FILES_URL']}/{path}", "placement": "cpu"}

        def deploy(name: str, **fields: object) -> None:
            _apply(name, KIND, spec=spec | {"context": 256} | fields)
            _run("kubectl", "wait", f"md/{name}", "--for=condition=Ready", "--timeout=120s")

        deploy("alone", autoscale={"idleAfter": "1s"})
        _measure("Waking", client, ["alone"] * rounds, pause=0.1)

        # Each takes half of the node's cores, and the operator has some of the other half.
        for name in ("b", "a"):
            deploy(name, autoscale={}, cpu=-(-(os.cpu_count() or 2) // 2))
        turns = cycle("ba")
        for title, pause, used in (
            ("an idle model", _IDLE_SECONDS, False),
            ("one that has just answered", _IDLE_SECONDS - 1, True),
            ("one that has just woken and answered", 0, False),
        ):
            _measure(f"Replacing {title}", client, list(islice(turns, rounds)), pause, used=used)


if __name__ == "__main__":
    main()
