"""A kubefit server on a given plan, and the loads that are put on it."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from pathlib import Path

import httpx2
from prometheus_client.parser import text_string_to_metric_families

from bench.servers import HOST, MODEL_NAME, Launch, Settings, running
from kubefit_core import pod
from kubefit_core.plan import Plan
from kubefit_core.spec import ModelSpec

COMMAND: list[str | Path] = [sys.executable, "-m", "kubefit_cli", "serve"]
_ANSWER_TOKENS = 128
_TIMEOUT_SECONDS = 3600


def environment(spec: ModelSpec, plan: Plan) -> dict[str, str]:
    """As the operator gives them to a pod."""
    return {pod.SPEC_ENV: spec.to_json(), pod.PLAN_ENV: plan.to_json(), pod.NAME_ENV: MODEL_NAME}


def settings(plan: Plan) -> Settings:
    return Settings(Path(plan.files[0].url), plan.cpu, plan.concurrency, plan.context)


def kubefit(spec: ModelSpec, plan: Plan) -> AbstractContextManager[str]:
    def launch(_: Settings, port: int) -> Launch:
        options = {"host": HOST, "port": port}
        return Launch(COMMAND, options, "/readyz", environment=environment(spec, plan))

    return running(launch, settings(plan))


def worst_load(url: str, plan: Plan) -> None:
    """Every request at once and at full length, sharing no prefix. A digit is one token."""
    texts = [f"{n:03d}".ljust(plan.context - 16, "7") for n in range(plan.concurrency)]
    if plan.task == "embed":
        _post_all(f"{url}/v1/embeddings", [{"input": text} for text in texts])
    else:
        _post_all(f"{url}/v1/completions", [{"prompt": text, "max_tokens": 8} for text in texts])


def tokens_per_second(url: str, clients: int) -> float:
    greedy: dict[str, object] = {"max_tokens": _ANSWER_TOKENS, "temperature": 0}
    _post_all(f"{url}/v1/completions", [greedy | {"prompt": "warm up"}])
    start = time.perf_counter()
    requests = [greedy | {"prompt": f"{client} is a number"} for client in range(clients)]
    answers = _post_all(f"{url}/v1/completions", requests)
    tokens = sum(int(answer.json()["usage"]["completion_tokens"]) for answer in answers)
    return tokens / (time.perf_counter() - start)


def metric(url: str, name: str, *labels: str) -> dict[tuple[str, ...], int]:
    text = httpx2.get(f"{url}/metrics", trust_env=False).raise_for_status().text
    return {
        tuple(sample.labels[label] for label in labels): int(sample.value)
        for family in text_string_to_metric_families(text)
        for sample in family.samples
        if sample.name == f"kubefit_{name}"
    }


def _post_all(url: str, bodies: list[dict[str, object]]) -> list[httpx2.Response]:
    with (
        httpx2.Client(timeout=_TIMEOUT_SECONDS, trust_env=False) as client,
        ThreadPoolExecutor(len(bodies)) as pool,
    ):
        answers = pool.map(lambda body: client.post(url, json={"model": MODEL_NAME} | body), bodies)
        return [answer.raise_for_status() for answer in answers]
