"""The HTTP client of every source, and its failures in plain words."""

import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import httpx2

from kubefit_core.pod import CA_BUNDLE_ENV
from kubefit_core.sources.naming import SourceError, TransientError

TIMEOUT_SECONDS = 30
_BUSY = (408, 429, 500, 502, 503, 504)


class Address(NamedTuple):
    """How to ask for something. `name` is what messages call it, and holds no secret."""

    name: str
    url: str
    keys: str
    """The keys of `modelSecret` that this source takes."""
    authorization: str | None = None
    auth: httpx2.Auth | None = None


def connect() -> httpx2.Client:
    """It follows the proxy variables, and drops Authorization when a redirect leaves the host."""
    trust = httpx2.create_ssl_context()
    try:
        if bundle := os.environ.get(CA_BUNDLE_ENV, "").replace("\ufeff", "").strip():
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
    """A successful response, its body still to be read."""
    if address.authorization:
        headers["Authorization"] = address.authorization
    try:
        with client.stream("GET", address.url, headers=headers, auth=address.auth) as response:
            if not response.is_success:
                raise refusal(address.name, address.keys, response)
            yield response
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise unreachable(address.name, error) from error


def unreachable(name: str, error: Exception) -> SourceError:
    reason = str(error) or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in reason:
        return SourceError(
            f"cannot trust {name}: {reason}; add its CA to the Helm value sources.caBundle, or "
            "outside a cluster to SSL_CERT_FILE"
        )
    kind = TransientError if isinstance(error, httpx2.TransportError) else SourceError
    return kind(f"cannot read {name}: {reason}; check the address and the network")


def refusal(name: str, keys: str, response: httpx2.Response) -> SourceError:
    status, headers = response.status_code, response.headers
    answered = f"{name} answered {status}"
    if headers.get("X-Error-Code") == "GatedRepo":
        return SourceError(
            f"{name} is gated: accept its terms on the hub, and put that account's {keys} in "
            "modelSecret"
        )
    if status in (301, 400) and (region := headers.get("X-Amz-Bucket-Region")):
        return SourceError(f"{answered}: set AWS_REGION to {region} in modelSecret")
    if status in _BUSY:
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
