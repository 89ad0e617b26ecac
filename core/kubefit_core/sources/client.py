"""The HTTP client of every source, and its failures in plain words."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import httpx2

from kubefit_core.pod import CA_BUNDLE_ENV
from kubefit_core.sources.naming import SourceError, TransientError, cleaned

TIMEOUT_SECONDS = 30
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)


class Address(NamedTuple):
    """All that is needed to request one file or document."""

    name: str
    """What messages call it. It holds no secret, as `url` may."""
    url: str
    keys: str
    """The keys of `modelSecret` that this source takes."""
    authorization: str | None = None
    auth: httpx2.Auth | None = None


def connect() -> httpx2.Client:
    """Makes a client. It obeys the proxy variables, and sends no credentials to another host."""
    trust = httpx2.create_ssl_context()
    try:
        if bundle := cleaned(os.environ.get(CA_BUNDLE_ENV, "")):
            trust.load_verify_locations(cadata=bundle.encode("ascii", "ignore").decode())
    except ssl.SSLError as error:
        raise SourceError("the Helm value sources.caBundle must hold PEM certificates") from error
    return httpx2.Client(
        verify=trust,
        follow_redirects=True,
        timeout=TIMEOUT_SECONDS,
        headers={"Accept-Encoding": "identity"},
    )


@contextmanager
def request(client: httpx2.Client, address: Address, **headers: str) -> Iterator[httpx2.Response]:
    """Yields a successful response whose body is still to be read, or raises SourceError."""
    if address.authorization:
        headers["Authorization"] = address.authorization
    try:
        with client.stream("GET", address.url, headers=headers, auth=address.auth) as response:
            if not response.is_success:
                raise answer_error(address.name, address.keys, response)
            yield response
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise connection_error(address.name, error) from error


def connection_error(name: str, error: Exception) -> SourceError:
    """Words the error for a request that got no answer."""
    reason = str(error) or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return SourceError(
            f"cannot trust {name}: {reason}; add its CA to the Helm value sources.caBundle, or "
            "outside a cluster to SSL_CERT_FILE"
        )
    kind = TransientError if isinstance(error, httpx2.TransportError) else SourceError
    return kind(f"cannot read {name}: {reason}; check the address and the network")


def answer_error(name: str, keys: str, response: httpx2.Response) -> SourceError:
    """Words the error for an answer that is not a success. See `Address` for name and keys."""
    status, headers = response.status_code, response.headers
    answered = f"{name} answered {status}"
    if headers.get("X-Error-Code") == "GatedRepo":
        return SourceError(
            f"{name} is gated: accept its terms on the hub, and put that account's {keys} in "
            "modelSecret"
        )
    if status in (301, 400) and (region := headers.get("X-Amz-Bucket-Region")):
        return SourceError(f"{answered}: set AWS_REGION to {region} in modelSecret")
    if status in _BUSY_STATUSES:
        busy = TransientError(f"{answered}: try again later")
        # The hub says in RateLimit when its count of requests starts again.
        wait = re.fullmatch(r"(\d+)", headers.get("Retry-After", "")) or re.search(
            r"\br=0;\s*t=(\d+)", headers.get("RateLimit", "")
        )
        busy.retry_after = int(wait[1][:9]) if wait else 0
        return busy
    advice = {
        401: f"check the name, and if it is private put a valid {keys} in modelSecret",
        403: f"put in modelSecret the {keys} of an account that may read it",
        404: "check the address",
    }
    return SourceError(f"{answered}: {advice.get(status, 'check the address and the server')}")
