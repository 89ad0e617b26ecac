"""What the server counts and measures, for Prometheus and for the operator's autoscaler.

`counters` has the metrics that the rest of the server adds to as things happen, and `activity` has
what the operator polls. `nvml` and `resident` read the GPUs and the host's memory. The gauges
describe the whole server, so they are above it, beside their endpoint: see `api.gauges`.
"""
