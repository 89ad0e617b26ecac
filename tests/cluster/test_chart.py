"""The chart as Helm renders it. These are here because Helm comes with the cluster."""

import json
import subprocess

import pytest
import yaml

from dev.generate import ROOT
from kubefit_operator.settings import SETTINGS_ENV, GpuPool, Settings

CHART = ROOT / "charts/kubefit"


def render(**values):
    command = ["helm", "template", "kubefit", CHART, "--values", "-"]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def settings(**values):
    documents = yaml.safe_load_all(render(**values).stdout)
    [config] = [each for each in documents if each["kind"] == "ConfigMap"]
    return Settings.model_validate_json(config["data"][SETTINGS_ENV], extra="forbid")


def test_the_charts_defaults_are_the_operators():
    assert (
        settings().to_dict() | {"image": "kubefit", "cudaImage": "kubefit-cuda"}
        == Settings().to_dict()
    )


def test_the_schema_allows_exactly_the_pool_fields_that_the_operator_reads():
    schema = json.loads((CHART / "values.schema.json").read_text())
    allowed = schema["properties"]["gpuPools"]["items"]["properties"]
    assert allowed.keys() == {field.alias for field in GpuPool.model_fields.values()}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"gpuPool": []}, "gpuPool"),
        ({"gpuPools": [{"product": "L4"}]}, "nodeSelector"),
        ({"gpuPools": [{"product": "L4", "nodeSelector": {"a": "b"}, "disk": "big"}]}, "disk"),
    ],
)
def test_bad_values_are_refused(values, named):
    done = render(**values)
    assert done.returncode and named in done.stderr


def test_the_operator_passes_the_restricted_level(kubectl):
    enforce = "pod-security.kubernetes.io/enforce=restricted"
    command = [
        "kubectl",
        "label",
        "--dry-run=server",
        "--overwrite",
        "ns",
        "kubefit-system",
        enforce,
    ]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "violate" not in done.stderr
    assert kubectl.get("pods", "--namespace=kubefit-system")
