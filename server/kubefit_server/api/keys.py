"""The API keys in a mounted Secret."""

import hmac
import time
from contextlib import suppress
from pathlib import Path

from kubefit_server.errors import ApiError

_REREAD_SECONDS = 1


class Keys:
    """Each line of each file is a key. The kubelet replaces the files when the Secret changes."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._keys: list[bytes] = []
        self._read_at = -float("inf")

    def check(self, authorization: bytes) -> None:
        if time.monotonic() - self._read_at > _REREAD_SECONDS:
            self._read()
        scheme, _, key = authorization.partition(b" ")
        valid = any(hmac.compare_digest(key.strip(), known) for known in self._keys)
        if scheme.lower() != b"bearer" or not valid:
            error = ApiError(
                401, "invalid_api_key", "Send a valid key: `Authorization: Bearer KEY`."
            )
            error.headers["WWW-Authenticate"] = "Bearer"
            raise error

    def _read(self) -> None:
        self._read_at, self._keys = time.monotonic(), []
        for path in self._folder.glob("*"):
            with suppress(OSError):
                lines = path.read_text("utf-8-sig", "replace").splitlines()
                self._keys += [line.strip().encode() for line in lines if line.strip()]
