"""A real Prometheus in the cluster's network, set up from what the chart renders."""

import os
import socket
import subprocess
from contextlib import contextmanager, suppress

import httpx2
import yaml

from dev import prometheus

_POD = "__meta_kubernetes_pod_"


def _keep(label, value):
    name = label.translate(str.maketrans("./-", "___"))
    return {"action": "keep", "source_labels": [_POD + name], "regex": value}


def _job(name, namespaces, *relabelings, **more):
    discovery = {"role": "pod", "kubeconfig_file": os.environ["KUBECONFIG"]}
    named = [
        {"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"},
        {"source_labels": [f"{_POD}name"], "target_label": "pod"},
    ]
    return {
        "job_name": name,
        "kubernetes_sd_configs": [discovery | {"namespaces": {"names": namespaces}}],
        "relabel_configs": [*relabelings, *named],
    } | more


def job_of(monitor):
    """What the Prometheus operator, which cannot be installed here, makes of a PodMonitor."""
    metadata, spec = monitor["metadata"], monitor["spec"]
    [endpoint] = spec["podMetricsEndpoints"]
    return _job(
        metadata["name"],
        [] if spec.get("namespaceSelector", {}).get("any") else [metadata["namespace"]],
        *(_keep(f"label_{key}", value) for key, value in spec["selector"]["matchLabels"].items()),
        _keep("container_port_name", endpoint["port"]),
        honor_labels=endpoint.get("honorLabels", False),
    )


def annotated_job():
    """Finds pods by their annotations. It keeps only `up`, or every sum would double."""
    address = {
        "source_labels": [f"{_POD}ip", f"{_POD}annotation_prometheus_io_port"],
        "separator": ":",
        "target_label": "__address__",
    }
    nothing = [{"action": "drop", "source_labels": ["__name__"], "regex": ".+"}]
    wanted = _keep("annotation_prometheus_io_scrape", "true")
    return _job("annotated", [], wanted, address, metric_relabel_configs=nothing)


@contextmanager
def running(folder, jobs, rules):
    """Gives a function that reads Prometheus's API, and answers None while it starts."""
    timing = {"scrape_interval": "2s", "evaluation_interval": "2s"}
    config = {"global": timing, "scrape_configs": jobs, "rule_files": ["rules.yaml"]}
    (folder / "prometheus.yml").write_text(yaml.safe_dump(config))
    (folder / "rules.yaml").write_text(yaml.safe_dump(rules))
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command = [prometheus.server(), f"--web.listen-address={address}", "--log.level=warn"]
    with (
        subprocess.Popen(command, cwd=folder) as process,
        httpx2.Client(base_url=f"http://{address}/api/v1", timeout=60) as client,
    ):

        def read(path, **parameters):
            assert process.poll() is None
            with suppress(httpx2.ConnectError):
                if (response := client.get(path, params=parameters)).status_code != 503:
                    assert response.is_success, (parameters, response.text)
                    return response.json()["data"]
            return None

        try:
            yield read
        finally:
            process.kill()
