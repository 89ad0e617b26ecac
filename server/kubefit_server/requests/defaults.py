"""What a request gets for the settings that it leaves out.

The first of these that has a value gives it: `spec.defaults`, the preset of an Ollama model, the
model file's header, and llama.cpp's own default.
"""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from kubefit_core.preset import Preset
from kubefit_core.spec import ModelSpec, SamplingDefaults
from kubefit_server.engine.messages import Sampling
from kubefit_server.prompt.messages import ChatMessage

RANDOM_SEED = -1

# The names of the settings in a GGUF header, after `general.sampling.`.
_HEADER_KEYS = {
    "temperature": "temp",
    "top_k": "top_k",
    "top_p": "top_p",
    "min_p": "min_p",
    "repeat_penalty": "penalty_repeat",
}


def engine_values(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Keeps the settings that have a value, and puts the -1 for "all" in the engine's terms."""
    values = {name: value for name, value in settings.items() if value is not None}
    if values.get("top_k") == -1:
        values["top_k"] = 0
    if values.get("repeat_last_n") == -1:
        values["repeat_last_n"] = 1 << 31
    return values


@dataclass(frozen=True)
class Defaults:
    sampling: Sampling
    max_tokens: int | None
    stop: list[str]
    preset: Preset

    @classmethod
    def of(cls, spec: ModelSpec, preset: Preset | None, metadata: Mapping[str, Any]) -> Self:
        preset = preset or Preset()
        # Each source overwrites the one before it.
        values: dict[str, Any] = {"seed": RANDOM_SEED}
        for name, key in _HEADER_KEYS.items():
            with suppress(ValueError):  # a value that is out of range is passed over
                own = SamplingDefaults(**{name: metadata.get(f"general.sampling.{key}")})
                values |= engine_values(own.model_dump(by_alias=False))
        values |= engine_values(preset.parameters.model_dump(by_alias=False))
        if (limit := values.pop("num_predict", 0)) > 0:
            values["max_tokens"] = limit
        if spec.defaults:
            values |= engine_values(spec.defaults.model_dump(by_alias=False))
        max_tokens, stop = values.pop("max_tokens", None), list(values.pop("stop", ()))
        return cls(Sampling(**values), max_tokens, stop, preset)

    def with_preset_messages(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        """Puts the preset's messages first. A chat's own system message replaces the preset's."""
        examples = [ChatMessage(message.role, message.content) for message in self.preset.messages]
        if messages[0].role == "system":
            return [messages[0], *examples, *messages[1:]]
        system = [ChatMessage("system", self.preset.system)] if self.preset.system else []
        return [*system, *examples, *messages]
