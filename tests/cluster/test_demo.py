"""From `kubectl apply` to streamed answers."""

import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import openai
from kubernetes.utils import parse_quantity

from dev import demo

STREAMS = 16
ANSWER_TOKENS = 48

# Each file's name under cgroup v2, then under v1.
PEAK = ("memory.peak", "memory/memory.max_usage_in_bytes")
LIMIT = ("memory.max", "memory/memory.limit_in_bytes")


def cgroup_value(kubectl, pod, names):
    script = "cd /sys/fs/cgroup; cat {} 2>/dev/null || cat {}".format(*names)
    return int(kubectl("exec", pod["metadata"]["name"], "--", "sh", "-c", script))


def test_the_demo_prints_a_plan_and_an_answer(kubectl):
    command = [sys.executable, "-m", "dev.demo", kubectl.namespace]
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    assert "weights" in output.lower()
    assert "Paris" in output.split(demo.QUESTION)[1]


def test_sixteen_streams_run_at_once_within_the_planned_memory(kubectl):
    kubectl.apply(demo.model_deployment())
    resource = f"modeldeployment/{demo.NAME}"
    kubectl("wait", resource, "--for=condition=Ready", "--timeout=180s")
    status = kubectl.get(resource)["status"]
    client = openai.OpenAI(base_url=demo.api_url(status), api_key="none", max_retries=0)
    together = threading.Barrier(STREAMS)

    def stream(number):
        prompt = f"Write a long story about {number + 2} sailors who are lost at sea."
        together.wait()
        chunks = client.chat.completions.create(
            model=demo.NAME,
            messages=[{"role": "user", "content": prompt}],
            temperature=0,
            max_tokens=ANSWER_TOKENS,
            stream=True,
            stream_options={"include_usage": True},
        )
        arrivals = []
        for chunk in chunks:
            if chunk.choices and chunk.choices[0].delta.content:
                arrivals.append(time.monotonic())
        assert chunk.usage.completion_tokens == ANSWER_TOKENS
        return arrivals[0], arrivals[-1]

    with ThreadPoolExecutor(STREAMS) as pool:
        starts, ends = zip(*pool.map(stream, range(STREAMS)), strict=True)

    assert max(starts) < min(ends), "a stream waited for another to finish"
    selector = kubectl.get("service", demo.NAME)["spec"]["selector"]
    [pod] = kubectl.get("pods", "-l", ",".join(f"{k}={v}" for k, v in selector.items()))
    planned = status["plan"]["hostBytes"]
    assert parse_quantity(pod["spec"]["containers"][0]["resources"]["limits"]["memory"]) == planned
    assert cgroup_value(kubectl, pod, LIMIT) <= planned
    assert status["plan"]["host"]["weightsBytes"] < cgroup_value(kubectl, pod, PEAK) < planned
    assert pod["status"]["containerStatuses"][0]["restartCount"] == 0
