"""The keys of `modelSecret`, which arrive as environment variables with a prefix."""

import base64
import json
import os

from kubefit_core.pod import SECRET_ENV_PREFIX
from kubefit_core.sources.naming import SourceError


def _value(key: str) -> str | None:
    """In any letter case, and without what editors and `echo` add."""
    wanted = f"{SECRET_ENV_PREFIX}{key}".upper()
    found = (text for name, text in os.environ.items() if name.upper().replace("-", "_") == wanted)
    return _clean(next(found, ""))


def _clean(text: str) -> str | None:
    return text.replace("\ufeff", "").strip() or None


def token(key: str, *, or_variable: bool = False) -> str | None:
    """Fit to be a header, so that no library quotes it in a complaint."""
    text = _value(key) or (_clean(os.environ.get(key, "")) if or_variable else None)
    if text and not (text.isascii() and text.isprintable()):
        raise SourceError(f"{key} holds a line break or a character outside ASCII; enter it again")
    return text


def bearer() -> str | None:
    return (text := token("token")) and f"Bearer {text}"


def basic() -> str | None:
    return _basic(_value("username"), _value("password"))


def _basic(username: str | None, password: str | None) -> str | None:
    pair = f"{username or ''}:{password or ''}".encode(errors="surrogateescape")
    return f"Basic {base64.b64encode(pair).decode()}" if username or password else None


def for_registry(host: str) -> str | None:
    """A pull Secret's entry for that host, else the username and password."""
    try:
        entries = json.loads(_value(".dockerconfigjson") or "{}").get("auths", {})
        for address, entry in entries.items():
            if address.rpartition("://")[2].partition("/")[0].lower() == host:
                username, _, password = (
                    base64.b64decode(entry.get("auth", "")).decode().strip().partition(":")
                )
                return _basic(entry.get("username", username), entry.get("password", password))
    except (ValueError, AttributeError, TypeError):
        raise SourceError(
            "modelSecret's .dockerconfigjson is not Docker's format; make it with "
            "`kubectl create secret docker-registry`"
        ) from None
    return basic()
