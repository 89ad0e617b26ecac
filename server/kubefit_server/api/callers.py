"""Who a request is from: whether it may come in, and whose cached prompts it may share.

No header names the caller, since any client could send it. The credential itself does, so posing as
another caller takes that caller's credential.
"""

import hashlib
import os
from collections.abc import Iterable
from pathlib import Path

from kubefit_core import pod
from kubefit_core.http.addressing import own_address
from kubefit_core.http.key_exchange import Responder
from kubefit_core.http.keys import Keys, Line
from kubefit_core.http.protocols import ApiProtocol, RequestHeaders


class Callers:
    def __init__(self, model_name: str) -> None:
        folder = os.environ.get(pod.API_KEYS_DIR_ENV)
        self._keys = Keys(Path(folder), self._parse) if folder else None
        self._responder = Responder(own_address(model_name))

    def identify(self, protocol: ApiProtocol, headers: RequestHeaders) -> bytes:
        """Returns a digest of the request's key. Raises if the model has keys and it is not one.

        A model without keys admits any credential, and still keeps different ones apart. That is
        how it tells the gateway's callers apart, each of whom has a pseudonym.
        """
        if self._keys:
            credential = self._keys.check(protocol.read_key(headers))
        else:
            credential = protocol.read_key(headers) or headers.get(b"authorization", b"")
        return hashlib.sha256(credential).digest()

    def answer_key_exchange(self, point: str) -> bytes:
        if self._keys:
            self._keys.current()  # so that the responder has the Secret's latest keys
        return self._responder.answer(point)

    def _parse(self, lines: Iterable[Line]) -> dict[bytes, bytes]:
        """Maps each credential to its key, so that a key and its token are one caller."""
        keys = [line.text.encode() for line in lines]
        return {key: key for key in keys} | self._responder.update(keys)
