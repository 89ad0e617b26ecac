"""ModelDeployments in a YAML or JSON file, as `kubectl apply -f` would find them."""

import sys
from pathlib import Path
from typing import Any

import yaml

from kubefit_core.errors import KubefitError
from kubefit_core.units import MIB


def specs(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """Returns the name and spec of each ModelDeployment. The path `-` is standard input."""
    objects: list[dict[str, Any]] = []
    for document in _documents(path):
        items = _mapping(document).get("items")  # as `kubectl get -o yaml` lists them
        objects += map(_mapping, items if isinstance(items, list) else [document])
    found = [
        (str(_mapping(each.get("metadata")).get("name", "")), _mapping(each.get("spec")))
        for each in objects
        if each.get("kind") == "ModelDeployment"
    ]
    if not found:
        kinds = sorted({repr(each["kind"]) for each in objects if "kind" in each})
        only = f", only {', '.join(kinds[:5])}" if kinds else ""
        raise KubefitError(f"{path} holds no ModelDeployment{only}; write `kind: ModelDeployment`")
    return found


def _mapping(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}


def _documents(path: Path) -> list[Any]:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            text = file.read(MIB + 1)
    except OSError as error:
        raise KubefitError(f"cannot read {path}: {error.strerror}") from error
    if len(text) > MIB:
        raise KubefitError(f"{path} is over 1 MiB, too large for a manifest; a model needs no -f")
    try:
        return list(yaml.load_all(text, yaml.CSafeLoader))
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).replace('in "<byte string>",', "at")
        raise KubefitError(f"{path} is not valid YAML: {reason}") from error
