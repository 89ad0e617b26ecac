"""The model as Ollama describes one."""

import json
from datetime import UTC, datetime
from typing import Any

from kubefit_core.http import models
from kubefit_core.tasks import TASKS
from kubefit_server.requests.served_model import Model


def tags(model: Model) -> list[dict[str, Any]]:
    return models.tags(model.names, model.plan, model.metadata, model.loaded_at)


def running(model: Model) -> dict[str, Any]:
    return models.running(tags(model)[0], model.plan)


def capabilities(model: Model) -> tuple[str, ...]:
    described = model.described
    known = {
        TASKS[model.plan.task].ollama_capability: True,
        "tools": described.calls_tools,
        "thinking": described.reasons,
    }
    return tuple(name for name, has in known.items() if has)


def show(model: Model) -> dict[str, Any]:
    described, defaults = model.described, model.defaults
    parameters: list[tuple[str, object]] = [("num_ctx", model.plan.context)]
    for name in ("temperature", "top_k", "top_p", "min_p"):
        parameters.append((name, round(getattr(defaults.sampling, name), 4)))
    parameters += [("stop", json.dumps(stop, ensure_ascii=False)) for stop in defaults.stop]
    info = {key: value for key, value in model.metadata.items() if "tokenizer." not in key}
    # Clients size their requests by this, so it is the context served, not the trained one.
    info[f"{info.get('general.architecture')}.context_length"] = model.plan.context
    return {
        "modelfile": "",
        "parameters": "\n".join(f"{name} {value}" for name, value in parameters),
        "system": defaults.preset.system or "",
        "messages": [message.to_dict() for message in defaults.preset.messages],
        "template": described.template or "",
        "details": models.details(model.metadata),
        "model_info": info,
        "capabilities": capabilities(model),
        "modified_at": datetime.fromtimestamp(model.loaded_at, UTC),
    }
