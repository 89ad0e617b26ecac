"""What the gateway answers itself, from plans alone, so that it wakes nothing."""

from datetime import UTC, datetime
from typing import Any

from kubefit_core.http import models
from kubefit_core.http.errors import unavailable
from kubefit_core.plan import Plan
from kubefit_core.tasks import TASKS
from kubefit_gateway.directory import Namespace
from kubefit_gateway.model import Model

Document = dict[str, Any]


def _planned(namespace: Namespace) -> list[tuple[Model, Plan]]:
    return [(model, model.plan) for model in namespace.sorted() if model.plan]


def _plan(model: Model) -> Plan:
    if not model.plan:
        raise unavailable(f"{model.name} has no plan. {model.condition}")
    return model.plan


def cards(namespace: Namespace) -> Document:
    data = [
        models.card(name, plan, model.created)
        for model, plan in _planned(namespace)
        for name in namespace.names(model)
    ]
    return {"object": "list", "data": data}


def card(model: Model, name: str) -> Document:
    return models.card(name, _plan(model), model.created)


def tags(namespace: Namespace) -> Document:
    each = (models.tags(namespace.names(m), plan, {}, m.created) for m, plan in _planned(namespace))
    return {"models": [tag for some in each for tag in some]}


def running(namespace: Namespace) -> Document:
    awake = [
        models.running(models.tags([model.name], plan, {}, model.created)[0], plan)
        for model, plan in _planned(namespace)
        if model.serving
    ]
    return {"models": awake}


def version(_: Namespace) -> Document:
    return {"version": models.OLLAMA_VERSION}


def show(model: Model) -> Document:
    """Only a replica knows its template. Status keeps the capabilities that one last told."""
    plan = _plan(model)
    return {
        "modelfile": "",
        "parameters": f"num_ctx {plan.context}",
        "template": "",
        "details": models.details({}),
        # Clients look the context up under the architecture's name.
        "model_info": {"general.architecture": "unknown", "unknown.context_length": plan.context},
        "capabilities": model.stated["capabilities"] or [TASKS[plan.task].ollama_capability],
        "modified_at": datetime.fromtimestamp(model.created, UTC),
    }


def unloaded(endpoint: str, name: str) -> Document:
    message = {"role": "assistant", "content": ""}
    nothing: Document = {"message": message} if endpoint == "/api/chat" else {"response": ""}
    ending = {"done": True, "done_reason": "unload"}
    return {"model": name, "created_at": datetime.now(UTC)} | nothing | ending
