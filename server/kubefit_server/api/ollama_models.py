"""The model as Ollama describes one."""

import hashlib
from datetime import UTC, datetime
from typing import Any

from kubefit_server.model import Model

# GGUF's `general.file_type`.
_FILE_TYPES = (
    "F32,F16,Q4_0,Q4_1,,,,Q8_0,Q5_0,Q5_1,Q2_K,Q3_K_S,Q3_K_M,Q3_K_L,Q4_K_S,Q4_K_M,Q5_K_S,Q5_K_M,"
    "Q6_K,IQ2_XXS,IQ2_XS,Q2_K_S,IQ3_XS,IQ3_XXS,IQ1_S,IQ4_NL,IQ3_S,IQ3_M,IQ2_S,IQ2_M,IQ4_XS,IQ1_M,"
    "BF16,,,,TQ1_0,TQ2_0,MXFP4"
)
_QUANTIZATIONS = dict(enumerate(_FILE_TYPES.split(",")))
_NEVER = datetime(2262, 1, 1, tzinfo=UTC)


def _details(model: Model) -> dict[str, Any]:
    family = model.metadata.get("general.architecture", "")
    return {
        "parent_model": "",
        "format": "gguf",
        "family": family,
        "families": [family],
        "parameter_size": str(model.metadata.get("general.size_label", "")),
        "quantization_level": _QUANTIZATIONS.get(model.metadata.get("general.file_type", -1), ""),
    }


def _modified(model: Model) -> datetime:
    return datetime.fromtimestamp(model.loaded_at, UTC)


def tags(model: Model) -> list[dict[str, Any]]:
    files = model.plan.files
    digest = files[0].sha256 or hashlib.sha256(files[0].to_json().encode()).hexdigest()
    common = {
        "modified_at": _modified(model),
        "size": sum(file.size for file in files),
        "digest": digest,
        "details": _details(model),
    }
    tagged = (name if ":" in name else f"{name}:latest" for name in model.names)
    return [{"name": name, "model": name} | common for name in dict.fromkeys(tagged)]


def running(model: Model) -> dict[str, Any]:
    plan = model.plan
    vram = sum(gpu.planned_bytes for gpu in plan.gpus)
    # `ollama ps` shows the rest as the share on the CPU.
    size = vram if plan.placement == "gpu" else vram + plan.host_bytes
    sizes = {"size": size, "size_vram": vram, "context_length": plan.context}
    return tags(model)[0] | sizes | {"expires_at": _NEVER}


def show(model: Model) -> dict[str, Any]:
    described, defaults = model.described, model.defaults
    capabilities = {
        "completion": model.plan.task == "generate",
        "embedding": model.plan.task == "embed",
        "tools": described.calls_tools,
        "thinking": described.reasons,
    }
    parameters = {"num_ctx": model.plan.context} | {
        name: round(getattr(defaults, name), 4)
        for name in ("temperature", "top_k", "top_p", "min_p")
    }
    info = {key: value for key, value in model.metadata.items() if "tokenizer." not in key}
    # Clients size their requests by this, so it is the context served, not the trained one.
    info[f"{info.get('general.architecture')}.context_length"] = model.plan.context
    return {
        "modelfile": "",
        "parameters": "\n".join(f"{name} {value}" for name, value in parameters.items()),
        "template": described.template or "",
        "details": _details(model),
        "model_info": info,
        "capabilities": [name for name, has in capabilities.items() if has],
        "modified_at": _modified(model),
    }
