"""The metrics that count events."""

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

_FIRST_TOKEN = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300)
_PER_TOKEN = (0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1.2, 2.5)

disable_created_metrics()  # type: ignore[no-untyped-call]


class Metrics:
    def __init__(self, model: str) -> None:
        self.registry = CollectorRegistry()
        self._model = model

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"kubefit_{name}", help, ["model", *labels], registry=self.registry)

        def histogram(name: str, help: str, buckets: tuple[float, ...]) -> Histogram:
            family = Histogram(
                f"kubefit_{name}", help, ["model"], registry=self.registry, buckets=buckets
            )
            return family.labels(model)

        self._requests = counter("requests", "Requests that have ended.", "endpoint", "outcome")
        self._restarts = counter("engine_restarts", "Restarts of the engine.", "reason")
        for reason in ("crash", "hang", "gpu_memory"):
            self._restarts.labels(model, reason)
        tokens = counter("tokens", "Tokens; the cached ones are among the prompt's.", "kind")
        self.prompt_tokens = tokens.labels(model, "prompt")
        self.cached_tokens = tokens.labels(model, "cached")
        self.generated_tokens = tokens.labels(model, "generated")
        self.first_token = histogram(
            "time_to_first_token_seconds", "From a request's arrival.", _FIRST_TOKEN
        )
        self.per_token = histogram(
            "time_per_output_token_seconds", "Each request's mean, after its first.", _PER_TOKEN
        )

    def count_request(self, endpoint: str, outcome: str) -> None:
        self._requests.labels(self._model, endpoint, outcome).inc()

    def count_restart(self, reason: str) -> None:
        self._restarts.labels(self._model, reason).inc()
