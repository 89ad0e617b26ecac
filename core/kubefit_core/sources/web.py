"""Files behind an `http(s)://` address, which is where hub references end up too."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import partial
from urllib.parse import urlsplit, urlunsplit

import httpx2

from kubefit_core import header
from kubefit_core.header import Header
from kubefit_core.plan import ModelFile
from kubefit_core.sources import hub
from kubefit_core.sources.naming import SourceError, file_name, shards

_TIMEOUT_SECONDS = 30
_SHARDS_AT_ONCE = 8
_ADVICE = {
    401: "it needs credentials (HF_TOKEN, for the hub)",
    403: "access is denied; check the credentials, and accept the terms of a gated model",
    404: "check the address",
}


def connect() -> httpx2.Client:
    # The client drops Authorization when a redirect leaves the host.
    return httpx2.Client(
        follow_redirects=True, timeout=_TIMEOUT_SECONDS, headers={"Accept-Encoding": "identity"}
    )


def resolve(url: str) -> tuple[ModelFile, ...]:
    try:
        parts = urlsplit(url)
    except ValueError as error:
        raise SourceError(f"the model's address is not a URL: {error}") from error
    urls = [urlunsplit(parts._replace(path=path)) for path in shards(parts.path)]
    with connect() as client, ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool:
        return tuple(pool.map(partial(_pin, client), urls))


def read_headers(files: Sequence[ModelFile]) -> list[Header]:
    with connect() as client, ThreadPoolExecutor(_SHARDS_AT_ONCE) as pool:
        return list(pool.map(partial(_read_header, client), files))


@contextmanager
def get(client: httpx2.Client, file: ModelFile, span: str = "") -> Iterator[httpx2.Response]:
    """A response that is still the pinned file's, as far as its headers tell."""
    with _request(client, file.url, span) as response:
        size, etag = _size(response), response.headers.get("ETag")
        if size not in (None, file.size) or (file.etag and etag and etag != file.etag):
            raise SourceError(
                f"{shown(file.url)} has changed since it was planned ({file.size:,} bytes, ETag "
                f"{file.etag}; now {size} bytes, ETag {etag}); restore it or plan again"
            )
        yield response


def shown(url: str) -> str:
    """Without the password or the signature that an address may hold."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"


@contextmanager
def _request(client: httpx2.Client, url: str, span: str) -> Iterator[httpx2.Response]:
    headers = hub.authorization(url) | ({"Range": f"bytes={span}"} if span else {})
    try:
        with client.stream("GET", url, headers=headers) as response:
            if not response.is_success:
                advice = _ADVICE.get(response.status_code, "try again later")
                raise SourceError(f"{shown(url)} answered {response.status_code}: {advice}")
            yield response
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        reason = str(error) or type(error).__name__
        raise SourceError(
            f"cannot read {shown(url)}: {reason}; check the address and the network"
        ) from error


def _size(response: httpx2.Response) -> int | None:
    ranged = response.status_code == httpx2.codes.PARTIAL_CONTENT
    total = response.headers.get("Content-Range" if ranged else "Content-Length", "")
    total = total.rpartition("/")[2]
    return int(total) if total.isdecimal() else None


def _pin(client: httpx2.Client, url: str) -> ModelFile:
    with _request(client, url, "0-0") as response:
        if (size := _size(response)) is None:
            raise SourceError(f"{shown(url)} does not tell its size; link to the .gguf file itself")
        return ModelFile(url=url, size=size, etag=response.headers.get("ETag"))


def _read_header(client: httpx2.Client, file: ModelFile) -> Header:
    whole: Iterator[bytes] | None = None  # the body, from a server that ignores Range

    def fetch(start: int, end: int) -> bytes:
        nonlocal whole
        if whole is None:
            response = stack.enter_context(get(client, file, f"{start}-{end - 1}"))
            if response.status_code == httpx2.codes.PARTIAL_CONTENT:
                return b"".join(_until(response.iter_bytes(), end - start))
            whole = response.iter_bytes()
        return b"".join(_until(whole, end - start))

    with ExitStack() as stack:
        return header.parse(fetch, file.size, file_name(file) or shown(file.url))


def _until(chunks: Iterator[bytes], count: int) -> Iterator[bytes]:
    for chunk in chunks:
        yield chunk
        if (count := count - len(chunk)) <= 0:
            return
