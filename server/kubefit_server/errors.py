"""Why a request got no answer."""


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
        if self.status in (429, 503):
            return "overloaded"
        return "error" if self.status >= 500 else "refused"


def invalid(message: str, param: str | None = None) -> ApiError:
    return ApiError(400, "invalid_request", message, param)


def unsupported(param: str, advice: str = "Leave it out.") -> ApiError:
    return ApiError(400, "unsupported_parameter", f"`{param}` is not supported. {advice}", param)


def unavailable(message: str) -> ApiError:
    return ApiError(503, "unavailable", message)


def engine_failure(status: int, message: str) -> ApiError:
    codes = {400: "invalid_request", 429: "queue_full", 503: "unavailable"}
    error = ApiError(status, codes.get(status, "engine_error"), message)
    if status == 500:
        # It would fail the same way again. OpenAI's clients heed this header.
        error.headers["X-Should-Retry"] = "false"
    return error
