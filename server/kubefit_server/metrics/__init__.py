"""What the server counts and measures, for Prometheus and for the operator's autoscaler.

`counters` has the metrics that the rest of the server adds to as things happen, and `activity` has
what the operator polls. `nvml` reads the GPUs. The gauges describe the whole server, so they are
above it, beside their endpoint: see `api.gauges`.
"""
