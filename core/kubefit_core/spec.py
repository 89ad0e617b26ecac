"""The spec of a ModelDeployment. The CRD and its reference page are generated from it.

What the user states is a promise and what they leave out is chosen to fit, so `replicas` alone
has a default: a stored default would read as a promise.
"""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import ConfigDict, Field, field_validator, model_validator

from kubefit_core.files import Role, Source
from kubefit_core.record import Record
from kubefit_core.tasks import Task

CacheType = Literal["f16", "q8_0", "q4_0"]
Placement = Literal["gpu", "hybrid", "cpu"]
Overflow = Literal["refuse", "dropOldest"]

MAX_TOKENS = 1 << 24
MAX_CONCURRENCY = 256  # llama.cpp's LLAMA_MAX_SEQ
MAX_CARDS = 16  # llama.cpp's limit
MAX_REPLICAS = 10_000

Quantity = Annotated[str, Field(pattern=r"^[0-9]+(\.[0-9]+)?([KMGT]i|[kMGT])?$")]
_DIGESTS = r"^\s*(((sha|SHA)256:)?[0-9a-fA-F]{64}[\s,]*)+$"

# What the API server checks too, in the same words.
SMALL_CACHE = "cacheTokens must be at least context, so that one request fits in the cache"
GPU_ON_CPU = "gpu cannot be set when placement is cpu"
RESERVED_ENV = "^(KUBEFIT_.*|NVIDIA_VISIBLE_DEVICES)$"
RESERVED_ENV_SET = "KUBEFIT_* and NVIDIA_VISIBLE_DEVICES are set by kubefit and the kubelet"
FEW_REPLICAS = "maxReplicas must be at least minReplicas"
DURATION = "^([0-9]+([.][0-9]+)?[smh])+$"
NOT_A_DURATION = "must be a duration in s, m or h, such as 90s, 10m or 1h30m"


class _Stated(Record):
    """Typed by a user, so an unknown field is a mistake."""

    model_config = ConfigDict(extra="forbid")


class GpuSpec(_Stated):
    products: list[str] | None = Field(None, min_length=1, max_length=64)
    """Use only these products, such as `L4` or `H100`. Left out: any."""
    max_count: int | None = Field(None, ge=1, le=MAX_CARDS)
    """The most cards that one replica may take. Left out: as many as it needs."""
    headroom: Quantity | None = None
    """GPU memory to leave for others on each card, such as `2Gi`. Left out: none."""


class SamplingDefaults(_Stated):
    temperature: float | None = Field(None, ge=0, le=5)
    """0 always picks the likeliest token."""
    top_p: float | None = Field(None, ge=0, le=1)
    """Keep the likeliest tokens whose probabilities add up to this."""
    top_k: int | None = Field(None, ge=0, le=MAX_TOKENS)
    """Keep this many of the likeliest tokens; 0 keeps all."""
    min_p: float | None = Field(None, ge=0, le=1)
    """Drop tokens less likely than this share of the likeliest."""
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    """Subtracted from the logit of each token already in the answer."""
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    """Subtracted from a token's logit for each time it is in the answer."""
    repeat_penalty: float | None = Field(None, ge=0.01, le=10)
    """Divides the logits of the last 64 tokens; 1 is off."""
    max_tokens: int | None = Field(None, ge=1, le=MAX_TOKENS)
    """The longest answer, in tokens."""
    stop: list[Annotated[str, Field(min_length=1, max_length=256)]] | None = Field(
        None, max_length=16
    )
    """Strings that end an answer."""


class CacheSpec(_Stated):
    claim: str = Field(min_length=1, max_length=253)
    """A PersistentVolumeClaim to keep downloads in. Pods and models may share it."""


class AutoscaleSpec(_Stated):
    min_replicas: int | None = Field(None, ge=0, le=MAX_REPLICAS)
    """The fewest pods. With 0 the model may sleep, and a gateway wakes it. Left out: 0."""
    max_replicas: int | None = Field(None, ge=1, le=MAX_REPLICAS)
    """The most pods. Left out: `minReplicas`, or 1 if that is 0."""
    idle_after: str | None = Field(None, max_length=32)
    """How long after its last request the model sleeps, such as `90s` or `1h`. Left out: `10m`."""

    @field_validator("idle_after")
    @classmethod
    def _is_a_duration(cls, text: str | None) -> str | None:
        if text is not None and not re.fullmatch(DURATION, text):
            raise ValueError(NOT_A_DURATION)
        return text

    @model_validator(mode="after")
    def _bounds_agree(self) -> Self:
        if self.most < self.fewest:
            raise ValueError(FEW_REPLICAS)
        return self

    @property
    def fewest(self) -> int:
        return self.min_replicas or 0

    @property
    def most(self) -> int:
        return self.max_replicas or max(1, self.fewest)

    @property
    def idle_seconds(self) -> float:
        parts = re.findall("([0-9.]+)([smh])", self.idle_after or "10m")
        return sum(float(count) * 60.0 ** "smh".index(unit) for count, unit in parts)


class PodSpec(_Stated):
    labels: dict[str, str] | None = None
    """Extra labels. kubefit's own cannot be replaced."""
    annotations: dict[str, str] | None = None
    """Extra annotations."""
    node_selector: dict[str, str] | None = None
    """Plan for, and serve on, only the nodes with these labels."""
    tolerations: list[dict[str, Any]] | None = None
    """Tolerations beyond those for the usual GPU taints."""
    priority_class_name: str | None = None
    """The pods' PriorityClass."""
    service_account_name: str | None = None
    """The pods' service account. Its API token is not mounted."""
    env: list[dict[str, Any]] | None = None
    """Environment variables, as in a container, for the server and the planning Job."""

    @field_validator("env")
    @classmethod
    def _env_is_the_users(cls, env: list[dict[str, Any]] | None) -> list[dict[str, Any]] | None:
        if any(re.match(RESERVED_ENV, str(variable.get("name"))) for variable in env or ()):
            raise ValueError(RESERVED_ENV_SET)
        return env


class Sizing(_Stated):
    """The fields that a plan depends on, beside the model."""

    context: int | None = Field(None, ge=16, le=MAX_TOKENS)
    """Tokens one request may use, prompt and output. Left out: at least 8,192 (the trained length
    if shorter), and on a GPU of its own grown toward the trained length."""
    concurrency: int | None = Field(None, ge=1, le=MAX_CONCURRENCY)
    """Requests decoded together. Left out: 8."""
    cache_tokens: int | None = Field(None, ge=16, le=MAX_TOKENS)
    """Size of the KV cache that requests share; at least `context`. Left out: up to `context` ×
    `concurrency` as a GPU of its own has room, else `context` × 2."""
    cache_type: CacheType | None = None
    """Precision of the KV cache. Left out: `f16`."""
    placement: Placement | None = None
    """`gpu`; `hybrid`, where experts and then layers may go to the CPU; or `cpu`. Left out:
    `gpu`."""
    gpu: GpuSpec | None = None
    """Limits on the choice of cards. Left out: the fewest, then the smallest, that fit."""
    task: Task | None = None
    """Whether the model generates text or embeds it. Left out: read from the model file."""
    cpu: int | None = Field(None, ge=1, le=512)
    """Cores; the thread count follows it. Left out: chosen for the placement."""

    @model_validator(mode="after")
    def _promises_agree(self) -> Self:
        if self.context and self.cache_tokens and self.cache_tokens < self.context:
            raise ValueError(SMALL_CACHE)
        if self.placement == "cpu" and self.gpu is not None:
            raise ValueError(GPU_ON_CPU)
        return self


class ModelSpec(Sizing):
    model: str = Field(min_length=1, max_length=2048)
    """The GGUF file: `hf://org/repo:QUANT`, `hf://org/repo/path.gguf`, `ollama://name:tag`, an
    `oci://`, `s3://` or `http(s)://` URL, or `pvc://claim/path`."""
    sha256: str | None = Field(None, pattern=_DIGESTS, max_length=40_000)
    """The SHA-256 that the file must have; for a split model, each shard's, in order and separated
    by commas. Left out: whatever the source has when the model is planned."""
    model_secret: str | None = Field(None, min_length=1, max_length=253)
    """A Secret with the source's credentials, such as `HF_TOKEN`. Left out: none are sent."""
    cache: CacheSpec | None = None
    """Where downloads are kept. Left out: on the pod's own disk, as long as the pod lasts."""
    replicas: int = Field(1, ge=0, le=MAX_REPLICAS)
    """Server pods; ignored under `autoscale`. Left out: 1."""
    autoscale: AutoscaleSpec | None = None
    """Follow the load, and sleep when idle; `{}` takes the defaults. Left out: off."""
    aliases: list[Annotated[str, Field(min_length=1, max_length=253)]] | None = Field(
        None, max_length=32
    )
    """Other names that clients may use, such as `qwen3:8b`."""
    defaults: SamplingDefaults | None = None
    """Sampling settings for requests that give none. Left out: the model's own."""
    chat_template: str | None = Field(None, min_length=1, max_length=32_768)
    """A Jinja chat template. Left out: the model's own."""
    overflow: Overflow | None = None
    """What to do with a chat that is too long: `refuse` it, or `dropOldest` turns. Left out:
    `refuse`."""
    api_key_secret: str | None = Field(None, min_length=1, max_length=253)
    """A Secret whose values are the keys that clients must send. Left out: no key is needed."""
    pod: PodSpec | None = None
    """Settings passed on to the pods."""

    def sources(self) -> dict[Role, Source]:
        """Says where the files of each role come from."""
        return {"model": Source(self.model, self.sha256)}

    def for_planning(self) -> "ModelSpec":
        """Returns only the fields that a planning Job reads."""
        sizing = dict(self.sizing())
        return ModelSpec(model=self.model, sha256=self.sha256, cache=self.cache, **sizing)

    def without_counts(self) -> Self:
        """Less the fields that only say how many pods there are."""
        return self.changed(replicas=1, autoscale=None)

    def sizing(self) -> Sizing:
        return Sizing(**{name: getattr(self, name) for name in Sizing.model_fields})
