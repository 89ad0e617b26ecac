"""Why a request got no answer. `protocols` says how each protocol words it."""


class ApiError(Exception):
    """An error that the client is told of, with the HTTP status and OpenAI's `code` and `param`."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.message = message
        self.param = param
        self.headers = {"Retry-After": "1"} if status in (429, 503) else {}


def outcome_of(status: int) -> str:
    """Gives the `outcome` label under which metrics count a response."""
    if status in (429, 503):
        return "overloaded"
    if status >= 500:
        return "error"
    return "refused" if status >= 400 else "ok"


def invalid(message: str, param: str | None = None) -> ApiError:
    return ApiError(400, "invalid_request", message, param)


def unsupported(param: str, advice: str = "Leave it out.") -> ApiError:
    return ApiError(400, "unsupported_parameter", f"`{param}` is not supported. {advice}", param)


def unavailable(message: str) -> ApiError:
    return ApiError(503, "unavailable", message)
