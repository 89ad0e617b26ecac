"""The errors that a server answers with: core's, and those that only it has."""

from kubefit_core.http.errors import ApiError, invalid, unavailable

__all__ = ["ApiError", "engine_failure", "invalid", "unavailable", "unsupported"]


def unsupported(param: str, advice: str = "Leave it out.") -> ApiError:
    return ApiError(400, "unsupported_parameter", f"`{param}` is not supported. {advice}", param)


def engine_failure(status: int, message: str) -> ApiError:
    codes = {400: "invalid_request", 429: "queue_full", 503: "unavailable"}
    error = ApiError(status, codes.get(status, "engine_error"), message)
    if status == 500:
        # It would fail the same way again. OpenAI's clients heed this header.
        error.headers["X-Should-Retry"] = "false"
    return error
