"""Why a request got no answer, and how each protocol says so."""

from typing import Any

_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}


class ApiError(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param
        self.headers = {"Retry-After": "1"} if status in (429, 503) else {}

    @property
    def outcome(self) -> str:
        return outcome_of(self.status)

    def document(self, path: str) -> dict[str, Any]:
        """In the protocol of that endpoint."""
        return ollama_error(self) if path.startswith("/api/") else openai_error(self)


def outcome_of(status: int) -> str:
    if status in (429, 503):
        return "overloaded"
    return "error" if status >= 500 else "refused" if status >= 400 else "ok"


def invalid(message: str, param: str | None = None) -> ApiError:
    return ApiError(400, "invalid_request", message, param)


def unavailable(message: str) -> ApiError:
    return ApiError(503, "unavailable", message)


def openai_error(error: ApiError) -> dict[str, Any]:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    return {
        "error": {
            "message": error.message,
            "type": _ERROR_TYPES.get(error.status, kind),
            "param": error.param,
            "code": error.code,
        }
    }


def ollama_error(error: ApiError) -> dict[str, Any]:
    return {"error": error.message}
