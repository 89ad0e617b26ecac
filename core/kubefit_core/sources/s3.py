"""`s3://bucket/key`. obstore finds credentials and signs; the request is then plain HTTP."""

import os
from datetime import timedelta
from functools import cache
from typing import Any
from urllib.parse import quote, unquote

from kubefit_core.sources import credentials
from kubefit_core.sources.client import Address
from kubefit_core.sources.naming import SourceError

_KEYS = "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
# Set by EKS for a service account's role. The node's own role is never asked for.
_IDENTITIES = (
    ("AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"),
    ("AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"),
)
_SIGNED_FOR = timedelta(minutes=15)  # each request is signed afresh


def address(url: str) -> Address:
    """Signs with the keys or the role if there are any, and otherwise reads anonymously."""
    bucket, _, key = unquote(url.removeprefix("s3://")).partition("/")
    if not bucket or not key:
        raise SourceError(f"{url} is not an object; write s3://bucket/path.gguf")
    region = _setting("AWS_REGION") or _setting("AWS_DEFAULT_REGION") or "us-east-1"
    stated = _setting("AWS_ENDPOINT_URL_S3") or _setting("AWS_ENDPOINT_URL")
    endpoint = (stated or f"https://s3.{region}.amazonaws.com").rstrip("/")
    names = "access_key_id", "secret_access_key", "session_token"
    keys = {name: value for name in names if (value := _setting(f"AWS_{name.upper()}"))}
    if keys and not keys.keys() >= set(names[:2]):
        raise SourceError(f"s3:// needs both {_KEYS}; add the missing one to modelSecret")
    name = f"s3://{bucket}/{key}"
    if not keys and not any(all(map(os.environ.get, pair)) for pair in _IDENTITIES):
        return Address(name, f"{endpoint}/{bucket}/{quote(key)}", _KEYS)

    import obstore
    from obstore.exceptions import BaseError

    try:
        store = _store(bucket, endpoint=endpoint, region=region, **keys)
        return Address(name, obstore.sign(store, "GET", key, _SIGNED_FOR), _KEYS)
    except (BaseError, ValueError) as error:
        reason = str(error).partition("\n")[0]
        raise SourceError(
            f"cannot sign a request for {name}: {reason}; check the name and the credentials"
        ) from error


def _setting(name: str) -> str | None:
    return credentials.token(name, or_variable=True)


@cache
def _store(bucket: str, **config: Any) -> Any:
    """The store is kept, because it holds a role's credentials until they expire."""
    from obstore.store import S3Store

    return S3Store(bucket, **config)
