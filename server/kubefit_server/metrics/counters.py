"""The metrics that count events, and the line that each request leaves in the log."""

import sys
import time
from datetime import UTC, datetime

import msgspec
from prometheus_client import CollectorRegistry, Counter, Histogram, disable_created_metrics

from kubefit_server.requests.memory_budget import Ticket

_WAITS = (0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 120, 300, 600)
_PER_TOKEN = (0.0025, 0.005, 0.01, 0.02, 0.04, 0.08, 0.15, 0.3, 0.6, 1.2, 2.5)

disable_created_metrics()  # type: ignore[no-untyped-call]


class ServerMetrics:
    def __init__(self, model: str) -> None:
        self.registry = CollectorRegistry()
        self._model = model

        def counter(name: str, help: str, *labels: str) -> Counter:
            return Counter(f"kubefit_{name}", help, ["model", *labels], registry=self.registry)

        def histogram(name: str, help: str, buckets: tuple[float, ...] = _WAITS) -> Histogram:
            family = Histogram(
                f"kubefit_{name}_seconds", help, ["model"], registry=self.registry, buckets=buckets
            )
            return family.labels(model)

        self._requests = counter("requests", "Requests that have ended.", "endpoint", "outcome")
        self._restarts = counter("engine_restarts", "Restarts of the engine.", "reason")
        for reason in ("crash", "hang", "gpu_memory"):
            self._restarts.labels(model, reason)
        self.pauses = counter("request_pauses", "Pauses for want of cache.").labels(model)
        tokens = counter("tokens", "Tokens; the cached ones are among the prompt's.", "kind")
        self.prompt_tokens = tokens.labels(model, "prompt")
        self.cached_tokens = tokens.labels(model, "cached")
        self.generated_tokens = tokens.labels(model, "generated")
        self.first_token = histogram("time_to_first_token", "From a request's arrival.")
        self._queue = histogram("queue_time", "From a request's arrival to its first step.")
        self._duration = histogram("request_duration", "From a request's arrival to its end.")
        self._per_token = histogram(
            "time_per_output_token", "Each request's mean, after its first token.", _PER_TOKEN
        )

    def expect(self, endpoint: str) -> None:
        """A series must start at zero for `rate` to see its first request."""
        for outcome in ("ok", "refused", "overloaded", "error", "cancelled"):
            self._requests.labels(self._model, endpoint, outcome)

    def count_restart(self, reason: str) -> None:
        self._restarts.labels(self._model, reason).inc()

    def end_request(self, endpoint: str, ticket: Ticket) -> None:
        now = time.monotonic()
        self._requests.labels(self._model, endpoint, ticket.outcome).inc()
        if ticket.started_at:
            self._queue.observe(ticket.started_at - ticket.arrived)
            self._duration.observe(now - ticket.arrived)
        if ticket.first_token_at and (later := ticket.generated_tokens / ticket.choices - 1) > 0:
            self._per_token.observe((now - ticket.first_token_at) / later)

        def since_arrival(moment: float | None) -> float | None:
            return moment and round(moment - ticket.arrived, 4)

        # Only codes and numbers: an error's message may quote the request.
        line = {
            "time": datetime.now(UTC),
            "id": ticket.id,
            "model": self._model,
            "endpoint": endpoint,
            "status": ticket.status,
            "outcome": ticket.outcome,
            "error": ticket.error,
            "queue_seconds": since_arrival(ticket.started_at),
            "first_token_seconds": since_arrival(ticket.first_token_at),
            "seconds": since_arrival(now),
            "prompt_tokens": ticket.prompt_tokens,
            "cached_tokens": ticket.cached_tokens,
            "generated_tokens": ticket.generated_tokens,
        }
        sys.stdout.buffer.write(msgspec.json.encode(line) + b"\n")
        sys.stdout.buffer.flush()
