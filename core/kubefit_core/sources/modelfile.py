"""Reads the small layers in which an Ollama model keeps the settings of its Modelfile."""

import json

from pydantic import ValidationError

from kubefit_core.preset import Preset
from kubefit_core.sources.naming import SourceError
from kubefit_core.units import KIB

PARTS = {
    "application/vnd.ollama.image.system": "system",
    "application/vnd.ollama.image.messages": "messages",
    "application/vnd.ollama.image.params": "parameters",
}
"""For each kind of layer, the field of a preset that it holds."""

# A Deployment's annotations may have 256 KiB, and they hold up to eight plans with a preset each.
_MAX_PRESET_BYTES = 16 * KIB
_WAY_OUT = "serve its GGUF file from another source, and send these settings with each request"


def preset(where: str, parts: dict[str, bytes]) -> Preset:
    """Makes a preset of the layers' bytes, which are keyed by the values of `PARTS`.

    A setting that cannot be applied is an error, since the model would answer as another one.
    """
    try:
        stated = {
            part: data.decode("utf-8-sig") if part == "system" else json.loads(data)
            for part, data in parts.items()
        }
        read = Preset.model_validate({part: value for part, value in stated.items() if value})
        size = len(read.to_json().encode())
    except ValidationError as error:
        fault = error.errors()[0]
        name = ".".join(map(str, fault["loc"]))
        raise SourceError(f"{where} has an unusable {name} ({fault['msg']}); {_WAY_OUT}") from error
    except (ValueError, RecursionError) as error:
        raise SourceError(f"{where} has settings that cannot be read; {_WAY_OUT}") from error
    # Of the other parameters, Ollama itself applies only this one and those that size a model.
    parameters = stated.get("parameters")
    if isinstance(parameters, dict) and parameters.get("typical_p") not in (None, 1):
        raise SourceError(
            f"{where} sets typical_p, which kubefit does not apply; serve its GGUF file from "
            "another source to do without it"
        )
    if size > _MAX_PRESET_BYTES:
        raise SourceError(
            f"{where} has {size} bytes of system prompt, messages and parameters, and the limit "
            f"is {_MAX_PRESET_BYTES}; {_WAY_OUT}"
        )
    return read
