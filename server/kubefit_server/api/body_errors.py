"""Says what is wrong with a body that could not be read, in the client's terms."""

import re

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from kubefit_core.http.errors import ApiError, invalid

# In an error's location, pydantic names each branch of a union by its type.
_TYPE_NAME = re.compile(r".*[\[-].*|str|int|bool|float|[A-Z]\w+")
_PYTHON_WORDS = re.compile(r"dictionary(?: or instance of \w+)?")
_EXPECTED = "Input should be "
_MOST_ERRORS = 8


def explain(error: ValidationError, data: bytearray) -> ApiError:
    """Chooses one of pydantic's errors, and words it in JSON's terms.

    A union fails once for each of its branches. The branch that the client meant is the one that
    got furthest into the value, or else the one that took its type and refused its size.
    """
    errors = error.errors(include_input=False, include_url=False, include_context=False)
    if errors[0]["type"] == "json_invalid":
        return invalid(_why_not_json(data) or f"The body: {errors[0]['msg']}.")
    errors = errors[:_MOST_ERRORS]
    meant = max(errors, key=_progress)
    message = meant["msg"].replace(" after validation", "")
    if _is_wrong_type(meant):
        branches = (each["msg"] for each in errors if _path(each) == _path(meant))
        expected = dict.fromkeys(each.removeprefix(_EXPECTED) for each in branches)
        message = _EXPECTED + _PYTHON_WORDS.sub("object", ", or ".join(expected))
    steps = (f"[{step}]" if isinstance(step, int) else f".{step}" for step in _path(meant))
    param = "".join(steps)[1:200]
    return invalid(f"{param or 'The body'}: {message}.", param or None)


def _path(error: ErrorDetails) -> list[str | int]:
    return [s for s in error["loc"] if isinstance(s, int) or not _TYPE_NAME.fullmatch(s)]


def _is_wrong_type(error: ErrorDetails) -> bool:
    return error["type"].endswith("_type") or error["type"] == "literal_error"


def _progress(error: ErrorDetails) -> tuple[int, list[int], bool]:
    """Ranks an error by how deep it lies, how late in its lists, and whether the type fitted."""
    path = _path(error)
    return len(path), [step for step in path if isinstance(step, int)], not _is_wrong_type(error)


def _why_not_json(data: bytearray) -> str | None:
    """Finds the causes that a JSON parser reports as some other fault."""
    if not data or data.isspace():
        return "The body is empty. Send a JSON object."
    if 0 in data[:4]:
        return "The body looks like UTF-16 or UTF-32. Send it as UTF-8."
    try:
        data.decode()
    except UnicodeDecodeError as error:
        return f"The body is not UTF-8: byte {error.start} is {data[error.start]:#x}. Send UTF-8."
    return None
