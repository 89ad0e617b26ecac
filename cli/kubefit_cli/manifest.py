"""ModelDeployments in a YAML or JSON file, as `kubectl apply -f` would find them."""

import sys
from pathlib import Path
from typing import Any

import yaml

from kubefit_core.errors import KubefitError
from kubefit_core.units import MIB

MAX_BYTES = MIB


def specs(path: Path) -> list[tuple[str, dict[str, Any]]]:
    """The name and spec of each one. `-` is standard input."""
    found = []
    for document in _documents(path):
        items = document.get("items") if isinstance(document, dict) else None
        for each in items if isinstance(items, list) else [document]:
            if isinstance(each, dict) and each.get("kind") == "ModelDeployment":
                metadata, spec = each.get("metadata"), each.get("spec")
                name = str(metadata.get("name", "")) if isinstance(metadata, dict) else ""
                found.append((name, spec if isinstance(spec, dict) else {}))
    if not found:
        raise KubefitError(f"{path} holds no ModelDeployment; check its `kind`")
    return found


def _documents(path: Path) -> list[Any]:
    try:
        with sys.stdin.buffer if str(path) == "-" else path.open("rb") as file:
            text = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise KubefitError(f"cannot read {path}: {error.strerror}") from error
    if len(text) > MAX_BYTES:
        raise KubefitError(f"{path} is over 1 MiB, too large for a manifest; a model needs no -f")
    try:
        return list(yaml.load_all(text, yaml.CSafeLoader))
    except (yaml.YAMLError, ValueError) as error:
        raise KubefitError(f"{path} is not valid YAML: {error}") from error
