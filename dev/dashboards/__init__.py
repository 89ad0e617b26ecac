"""The Grafana dashboards. `python -m dev.generate` writes them into the chart."""
