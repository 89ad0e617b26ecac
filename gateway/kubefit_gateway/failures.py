"""How the log tells of a request that failed."""

import aiohttp


def described(error: BaseException) -> str:
    """Words an error without its `repr`, in which aiohttp includes the `Authorization` header."""
    if isinstance(error, aiohttp.ClientResponseError):
        return "its answer was not valid HTTP"  # the message quotes it, and it may be an echo
    return f"{type(error).__name__}: {error}"
