"""The paths. Only those named here ever reach a pod."""

from kubefit_core.http.errors import ApiError
from kubefit_core.http.models import cannot_pull
from kubefit_core.http.protocols import POST_PATHS, PROTOCOLS
from kubefit_gateway import listing
from kubefit_gateway.call import Call
from kubefit_gateway.directory import Namespace
from kubefit_gateway.relay import Relay

_ROOTS = {protocol.root for protocol in PROTOCOLS}
_BASES = "An OpenAI client's address ends in /v1, after any namespace; an Ollama client's does not."
_CARD = "/v1/models/"
_LISTS = {
    "/v1/models": listing.cards,
    "/api/tags": listing.tags,
    "/api/ps": listing.running,
    "/api/version": listing.version,
}


def split(path: str, default: str) -> tuple[str, str]:
    """The namespace and the endpoint.

    No endpoint's second part is `v1` or `api`, so a namespace may have either name.
    """
    parts = [part for part in path.split("/") if part]
    if not parts or (len(parts) > 1 and parts[0] in _ROOTS and parts[1] not in _ROOTS):
        return default, "/" + "/".join(parts)
    return parts[0].lower(), "/" + "/".join(parts[1:])


def check(method: str, endpoint: str) -> None:
    if endpoint == "/v1/rerank":
        raise ApiError(400, "unsupported_endpoint", "Reranking is not supported.")
    reads = endpoint in _LISTS or endpoint.startswith(_CARD)
    allowed = ("GET", "HEAD") if reads else ("POST",) if endpoint in POST_PATHS else ()
    if not allowed:
        raise ApiError(404, "no_such_endpoint", f"{method} {endpoint[:200]}: Not Found. {_BASES}")
    if method not in allowed:
        error = ApiError(405, "no_such_endpoint", f"{method} {endpoint[:200]}: Method Not Allowed.")
        error.headers["Allow"] = ", ".join(allowed)
        raise error


def get(endpoint: str, namespace: Namespace) -> listing.Document:
    if endpoint in _LISTS:
        return _LISTS[endpoint](namespace)
    name = endpoint.removeprefix(_CARD)
    return listing.card(namespace.find(name), name)


async def post(call: Call, namespace: Namespace, relay: Relay) -> None:
    asked = call.protocol.summarize(call.body)
    if call.endpoint == "/api/pull":
        await call.reply_json(_pull(namespace, asked.model))
        return
    call.assign(model := namespace.find(asked.model))
    if POST_PATHS[call.endpoint] == "generate":
        call.conversation = asked.conversation and call.caller + asked.conversation
        if asked.unloads:
            await call.reply_json(listing.unloaded(call.endpoint, asked.model or model.name))
            return
    await relay(call, model, hold=call.endpoint != "/api/show")
    if not call.started:
        await call.reply_json(listing.show(model))


def _pull(namespace: Namespace, name: str | None) -> listing.Document:
    """Many programs pull their model whenever they start."""
    try:
        namespace.find(name)
    except ApiError as error:
        raise cannot_pull(name, f"{error.message} The gateway pulls nothing.") from None
    return {"status": "success"}
