"""The headers between a gateway and a server, of which one keeps a request from the wrong model.

An ended pod's address is soon another's, perhaps of a model of the same name in another namespace,
and a gateway that cannot reach the API server does not hear of it. So it says whom it means.
"""

import os

from kubefit_core.http.errors import unavailable

HEADER = "x-kubefit-for"
LOAD_HEADER = "x-kubefit-load"
"""A server says in this header how many requests it has in hand, from all gateways together."""
NAMESPACE_ENV = "KUBEFIT_NAMESPACE"


def address_of(namespace: str, name: str) -> str:
    return f"{namespace}/{name}"


def addressed_to(namespace: str, name: str) -> dict[str, str]:
    """Returns the header that names the model which a request is for."""
    return {HEADER: address_of(namespace, name)}


def check_addressee(headers: dict[bytes, bytes], own_name: str) -> None:
    """Raises if the request is for another model. Outside a pod, only the name is compared."""
    if meant := headers.get(HEADER.encode()):
        namespace, _, name = meant.decode("latin-1").partition("/")
        if (namespace, name) != (os.environ.get(NAMESPACE_ENV, namespace), own_name):
            raise unavailable("This address now belongs to another model.")
