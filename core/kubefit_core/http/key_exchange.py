"""Lets the gateway find out whether a pod has a caller's key, without showing it the key.

A model's author can run code in its pod. So the pod may get neither the key nor a hash of it, which
it could test guesses against at leisure. Yet only the pod has the keys of its `apiKeySecret`.

The two use an oblivious pseudorandom function, the Diffie-Hellman one of private set intersection,
on libsodium's Ed25519 group:

1. The gateway hashes the key and the model's address to a point, and multiplies that by a random
   number. The result, which it sends, is equally likely for every key.
2. The pod multiplies it by a secret of its own. It returns the product, and a fingerprint of each
   of its own keys, made from that key's point times the same secret.
3. The gateway divides its random number out. If that gives one of the fingerprints, the pod has the
   key, and both sides derive the same token, which the gateway sends in the key's place.

So a pod gets a token only for a key that it has already, and the token opens only that process. A
pod that passes the question on to another model gets no match, since the address differs. Whoever
calls the pod can test one guess with each exchange, as it could with each request.
"""

import hashlib
import secrets
from collections.abc import Iterable

from nacl import bindings as sodium

from kubefit_core.http.errors import invalid

PATH = "/key-exchange"
PARAMETER = "point"
MOST_KEYS = 4096
"""An answer may list no more, since each fingerprint is one guess if the pod is dishonest."""

_POINT_BYTES = 32
_FINGERPRINT_BYTES = 16
LONGEST_ANSWER = _POINT_BYTES + MOST_KEYS * _FINGERPRINT_BYTES


def _random_scalar() -> bytes:
    return sodium.crypto_core_ed25519_scalar_reduce(secrets.token_bytes(64))


def _multiply(scalar: bytes, point: bytes) -> bytes:
    """Raises ValueError for what is not a point of the group."""
    if len(point) != _POINT_BYTES or not sodium.crypto_core_ed25519_is_valid_point(point):
        raise ValueError("not a point of the group")
    return sodium.crypto_scalarmult_ed25519_noclamp(scalar, point)


def _point_of(key: bytes, address: str) -> bytes:
    digest = hashlib.sha256(b"kubefit key exchange\n%b\n%b" % (address.encode(), key)).digest()
    return sodium.crypto_core_ed25519_from_uniform(digest)


def _fingerprint_and_token(key: bytes, product: bytes) -> tuple[bytes, str]:
    digest = hashlib.sha512(product + key).digest()
    return digest[:_FINGERPRINT_BYTES], digest[-32:].hex()


class Initiator:
    """The gateway's side of one exchange. `address` is the model's namespace and name."""

    def __init__(self, key: bytes, address: str) -> None:
        self._key, self._blind = key, _random_scalar()
        self.point = _multiply(self._blind, _point_of(key, address)).hex()

    def token(self, answer: bytes) -> str | None:
        """Returns None if the pod lacks the key, and raises ValueError for a malformed answer."""
        unblind = sodium.crypto_core_ed25519_scalar_invert(self._blind)
        product = _multiply(unblind, answer[:_POINT_BYTES])
        fingerprint, token = _fingerprint_and_token(self._key, product)
        starts = range(_POINT_BYTES, min(len(answer), LONGEST_ANSWER), _FINGERPRINT_BYTES)
        listed = (answer[start : start + _FINGERPRINT_BYTES] for start in starts)
        return token if fingerprint in listed else None


class Responder:
    """The pod's side. Its secret lasts as long as the process."""

    def __init__(self, address: str) -> None:
        self._address, self._secret = address, _random_scalar()
        self._derived: dict[bytes, tuple[bytes, str]] = {}

    def update(self, keys: Iterable[bytes]) -> dict[bytes, bytes]:
        """Takes the pod's present keys, and returns the key that each token stands for."""
        self._derived = {key: self._derived.get(key) or self._derive(key) for key in keys}
        return {token.encode(): key for key, (_, token) in self._derived.items()}

    def answer(self, point: str) -> bytes:
        try:
            product = _multiply(self._secret, bytes.fromhex(point))
        except ValueError:
            raise invalid("This is not a point of Ed25519 in hexadecimal.", PARAMETER) from None
        return product + b"".join(sorted(fingerprint for fingerprint, _ in self._derived.values()))

    def _derive(self, key: bytes) -> tuple[bytes, str]:
        return _fingerprint_and_token(key, _multiply(self._secret, _point_of(key, self._address)))
