"""What stands for a caller's key wherever a pod can see it, or see its effect.

A pod needs to tell callers apart, to keep their cached prompts apart. A plain hash of the key would
let it test guesses, and so would a choice of replica that such a hash decided. So both come from a
hash that is keyed with a seed, which pods never get.

A release's gateways need the same seed, or a conversation would find its cache through only one of
them. The chart cannot make one, since it renders the same each time. It makes an empty Secret, and
the first gateway to find it so fills it.
"""

import asyncio
import base64
import hashlib
import json
import logging
import secrets

from kubefit_core.cluster.api import Api, Kind
from kubefit_gateway.failures import described

log = logging.getLogger("kubefit")

SEED_SECRET_ENV = "KUBEFIT_SEED_SECRET"
"""NAMESPACE/NAME. A gateway without it has a seed of its own."""

_SECRETS = Kind("v1", "secrets")
_RETRY_SECONDS = 2
_REREAD_SECONDS = 60  # someone may have emptied the Secret, and a new gateway filled it


def _keyed_hash(secret: bytes, text: bytes) -> bytes:
    return hashlib.blake2b(text, key=secret, digest_size=32).digest()


def pseudonym(caller: bytes, namespace: str, pod_name: str) -> str:
    """Each pod knows a caller by another, so it cannot pose as that caller to any other pod."""
    return _keyed_hash(caller, f"{namespace}/{pod_name}".encode()).hex()


class Seed:
    def __init__(self) -> None:
        # Until the shared seed is read, callers are kept apart as well, and only miss the cache.
        self._value = secrets.token_bytes(32)

    def caller(self, key: bytes) -> bytes:
        """It never leaves the gateway."""
        return _keyed_hash(self._value, key)

    async def share(self, cluster: Api, secret: str) -> None:
        """Never returns."""
        path = _SECRETS.path(*secret.split("/"))
        while True:
            try:
                self._value = await _read_or_fill(cluster, path)
            except Exception as error:
                why = described(error)
                log.warning("Cannot read or fill the Secret %s, and will again: %s", secret, why)
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                await asyncio.sleep(_REREAD_SECONDS)


async def _read_or_fill(cluster: Api, path: str) -> bytes:
    secret = json.loads(await cluster.request("GET", path))
    if not secret.get("data", {}).get("seed"):
        # With the resourceVersion that was read, this fails if another gateway was quicker.
        secret["data"] = {"seed": base64.b64encode(secrets.token_bytes(32)).decode()}
        await cluster.request("PUT", path, secret)
    return hashlib.sha256(secret["data"]["seed"].encode()).digest()
