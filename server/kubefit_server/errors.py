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
