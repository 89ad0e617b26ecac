"""What stands for a caller's key wherever a pod can see it, or see its effect.

A pod needs to tell callers apart, to keep their cached prompts apart. A plain hash of the key would
let it test guesses, and so would a choice of replica that such a hash decided. So both come from a
hash that is keyed with a seed, which pods never get.

A release's gateways need the same seed, or a conversation would find its cache through only one of
them. The chart cannot make one, since it renders the same each time. It makes an empty Secret, and
the first gateway to find it so fills it with its own seed. So a tool that empties the Secret again,
to make it match the chart, changes nothing while a gateway runs.
"""

import asyncio
import base64
import hashlib
import logging
import secrets

from kubefit_core.cluster.api import Api, Kind
from kubefit_gateway.failures import described

log = logging.getLogger("kubefit")

SEED_SECRET_ENV = "KUBEFIT_SEED_SECRET"
"""It names the Secret, as NAMESPACE/NAME. A gateway without it has a seed of its own."""

_SECRETS = Kind("v1", "secrets")
_RETRY_SECONDS = 2
_REREAD_SECONDS = 60  # someone may have emptied the Secret, or put another seed in it


def _keyed_hash(secret: bytes, text: bytes) -> bytes:
    return hashlib.blake2b(text, key=secret, digest_size=32).digest()


def pseudonym(caller: bytes, namespace: str, pod_name: str) -> str:
    """Returns the caller's name for one pod, so that no pod can pose as that caller to another."""
    return _keyed_hash(caller, f"{namespace}/{pod_name}".encode()).hex()


class Seed:
    def __init__(self) -> None:
        # Until the shared seed is read, callers are kept apart as well, and only miss the cache.
        self._adopt(base64.b64encode(secrets.token_bytes(32)).decode())

    def caller(self, key: bytes) -> bytes:
        """Returns the keyed hash that stands for a key, and that never leaves the gateway."""
        return _keyed_hash(self._digest, key)

    async def share(self, cluster: Api, secret: str) -> None:
        """Keeps this seed and the one in the Secret equal, until it is cancelled."""
        path, retry_seconds = _SECRETS.path(*secret.split("/")), _RETRY_SECONDS
        while True:
            try:
                await self._read_or_fill(cluster, path)
            except Exception as error:
                log.warning(
                    "Cannot read or fill the Secret %s, so gateways may miss each other's cached "
                    "prompts. If they may not write it, put a random `seed` in it. %s",
                    secret,
                    described(error),
                )
                await asyncio.sleep(retry_seconds)
                retry_seconds = min(2 * retry_seconds, _REREAD_SECONDS)
            else:
                retry_seconds = _RETRY_SECONDS
                await asyncio.sleep(_REREAD_SECONDS)

    async def _read_or_fill(self, cluster: Api, path: str) -> None:
        secret = await cluster.request("GET", path)
        data = secret.setdefault("data", {})
        if not data.get("seed"):
            # With the resourceVersion that was read, this fails if another gateway was quicker.
            data["seed"] = self._encoded
            await cluster.request("PUT", path, secret)
        self._adopt(data["seed"])

    def _adopt(self, encoded: str) -> None:
        """`encoded` is the seed as the Secret holds it, in base64 and of any length."""
        self._encoded = encoded
        self._digest = hashlib.sha256(encoded.encode()).digest()
