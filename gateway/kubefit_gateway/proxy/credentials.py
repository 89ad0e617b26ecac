"""What a replica gets in place of the caller's key.

At first it is a pseudonym, which a model without keys accepts. A model with an `apiKeySecret`
answers 401. The gateway then asks it, by a key exchange, for a token, and keeps that until the
replica refuses it: after a restart, or when the key has left its Secret.
"""

import aiohttp

from kubefit_core.http import key_exchange
from kubefit_core.http.addressing import address_of, addressed_to
from kubefit_core.http.errors import ApiError
from kubefit_core.http.keys import wrong_key
from kubefit_gateway.auth.pseudonyms import pseudonym
from kubefit_gateway.discovery.model import Replica, RoutedModel
from kubefit_gateway.request import GatewayRequest

_TIMEOUT = aiohttp.ClientTimeout(total=20, sock_connect=2)


def credential(request: GatewayRequest, model: RoutedModel, replica: Replica) -> str:
    return replica.tokens.get(request.key) or pseudonym(
        request.caller, model.namespace, replica.name
    )


async def renew(
    session: aiohttp.ClientSession, request: GatewayRequest, model: RoutedModel, replica: Replica
) -> None:
    """Gets a token for `credential` to give, or raises if the replica lacks the caller's key."""
    exchange = key_exchange.Initiator(request.key, address_of(model.namespace, model.name))
    async with session.get(
        replica.url + key_exchange.PATH,
        params={key_exchange.PARAMETER: exchange.point},
        headers=addressed_to(model.namespace, model.name),
        timeout=_TIMEOUT,
        allow_redirects=False,
    ) as response:
        if response.status != 200 or response.content_length is None:
            raise _failed(replica, "It may run an older release than the gateway: upgrade it.")
        if response.content_length > key_exchange.LONGEST_ANSWER:
            raise _failed(replica, f"Its apiKeySecret has over {key_exchange.MOST_KEYS} keys.")
        try:
            token = exchange.token(await response.read())
        except ValueError:
            raise _failed(replica, "Its answer was malformed.") from None
    if not token:
        replica.tokens.pop(request.key, None)
        raise wrong_key(f"This key is not in {model.name}'s apiKeySecret.")
    replica.tokens[request.key] = token


def _failed(replica: Replica, reason: str) -> ApiError:
    message = f"Pod {replica.name} asks for a key, but could not check this one. {reason}"
    return ApiError(502, "replica_failed", message)
