"""The metrics that count events: requests, tokens, waits and restarts."""

from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from kubefit_core.http.protocols import POST_PATHS

_WAIT_BUCKETS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300, 600)
_PER_TOKEN_BUCKETS = (0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1.2, 2.5)

disable_created_metrics()  # type: ignore[no-untyped-call]


class ServerMetrics:
    def __init__(self, model: str) -> None:
        self.registry = CollectorRegistry()
        self.model = model

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"kubefit_{name}", help, ["model", *labels], registry=self.registry)

        def histogram(
            name: str, help: str, buckets: tuple[float, ...] = _WAIT_BUCKETS
        ) -> Histogram:
            family = Histogram(
                f"kubefit_{name}_seconds", help, ["model"], registry=self.registry, buckets=buckets
            )
            return family.labels(model)

        self.requests = counter("requests", "Requests that have ended.", "endpoint", "outcome")
        self.restarts = counter("engine_restarts", "Restarts of the engine.", "reason")
        # A series must start at zero for `rate` to see its first event.
        for endpoint in POST_PATHS:
            for outcome in ("ok", "refused", "overloaded", "error", "cancelled"):
                self.requests.labels(model, endpoint, outcome)
        for reason in ("crash", "hang", "gpu_memory"):
            self.restarts.labels(model, reason)
        self.pauses = counter("request_pauses", "Pauses for want of cache.").labels(model)
        tokens = counter("tokens", "Tokens; the cached ones are among the prompt's.", "kind")
        self.prompt_tokens = tokens.labels(model, "prompt")
        self.cached_tokens = tokens.labels(model, "cached")
        self.generated_tokens = tokens.labels(model, "generated")
        self.first_token = histogram("time_to_first_token", "From a request's arrival.")
        self.queue_time = histogram("queue_time", "From a request's arrival to its first step.")
        self.duration = histogram("request_duration", "From a request's arrival to its end.")
        self.per_token = histogram(
            "time_per_output_token",
            "Each request's mean, after its first token.",
            _PER_TOKEN_BUCKETS,
        )
