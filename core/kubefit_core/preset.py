"""What an Ollama model adds to its weights: the SYSTEM, MESSAGE and PARAMETER of its Modelfile."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field

from kubefit_core.record import Record


class PresetMessage(Record):
    """One MESSAGE line."""

    role: Literal["system", "user", "assistant"]
    content: str = ""


class SamplingBounds(BaseModel):
    """The settings that a preset and a request share. Their order is in stored hashes."""

    temperature: float | None = Field(None, ge=0, le=5)
    top_k: int | None = Field(None, ge=-1, lt=1 << 31)
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    repeat_penalty: float | None = Field(None, ge=0.01, le=10)
    repeat_last_n: int | None = Field(None, ge=-1, lt=1 << 31)


class PresetParameters(Record, SamplingBounds):
    """The parameters that shape an answer. Sizes, such as `num_ctx`, are left to the plan."""

    seed: int | None = Field(None, ge=-(1 << 31), lt=1 << 53)
    num_predict: int | None = Field(None, ge=-2, lt=1 << 31)
    stop: tuple[Annotated[str, Field(max_length=256)], ...] | None = Field(None, max_length=32)


class Preset(Record):
    """Defaults for requests. They are pinned with the weights, so every replica has the same."""

    system: str | None = None
    messages: tuple[PresetMessage, ...] = ()
    """They come before the messages of every chat."""
    parameters: PresetParameters = PresetParameters.model_validate({})
