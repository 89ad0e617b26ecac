"""Where models come from: resolving an address to pinned files, and reading or downloading them.

Each source turns an address into ModelFiles, and a file's URL into an HTTP request. From there on
one client reads headers and one downloader fetches bytes. The modules that need an HTTP client are
imported on use, so that a local or a cached model does not pay for one. Begin with this module.

    Resolving    local, hub (with hub_names), registry (with modelfile), or web for any other URL
    Requests     web, over client and credentials; hub, registry and s3 each give it an `Address`
    Downloading  child starts __main__, which runs a transfer to a partial file in the cache
"""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from kubefit_core import gguf_header
from kubefit_core.files import ModelFile, Role, Source, by_role
from kubefit_core.sources import local
from kubefit_core.sources.naming import (
    HUB_ADDRESS,
    Progress,
    SourceError,
    TransientError,
    cleaned,
    is_remote,
    shown,
)

__all__ = ["SourceError", "complete", "download", "download_all", "pin", "read_headers", "resolve"]

T = TypeVar("T")
_RETRY_PAUSES = (0.2, 1, 3)  # seconds


def pin(sources: Mapping[Role, Source]) -> tuple[ModelFile, ...]:
    """Resolves the source of each role, and marks its files with that role."""
    return tuple(
        file.model_copy(update={"role": role})
        for role, source in sources.items()
        for file in resolve(source.address, source.sha256)
    )


def resolve(model: str, sha256: str | None = None) -> tuple[ModelFile, ...]:
    """Returns the model's files, in order. Naming any shard of a split model brings all of them."""
    files = _with_retries(lambda: _resolve(cleaned(model)))
    if sha256:
        return _with_stated_digests(files, sha256)
    if any(is_remote(file) and not (file.sha256 or file.etag) for file in files):
        raise SourceError(
            f"{shown(files[0].url)} gives neither an ETag nor a date, so a replaced file would go "
            "unnoticed; set sha256"
        )
    return files


def complete(model: str, files: tuple[ModelFile, ...]) -> tuple[ModelFile, ...]:
    """Adds the preset to files that 0.2.0 or before pinned from a registry.

    Those releases read only the weights' layers. As in `resolve`, an adapter is an error.
    """
    if files[0].preset is not None or not files[0].url.startswith("oci://"):
        return files
    from kubefit_core.sources import registry

    return _with_retries(lambda: registry.complete(*_split(cleaned(model)), files))


def _split(model: str) -> tuple[str, str]:
    """Returns the scheme, which is empty for a path, and the rest."""
    url = re.fullmatch(r"([a-z][a-z0-9+.-]*)://(.*)", model, re.IGNORECASE | re.DOTALL)
    return (url[1].lower(), url[2]) if url else ("", model)


def _with_retries(attempt: Callable[[], T]) -> T:
    """Retries for a few seconds. A longer wait is left to the user, or to the operator."""
    for pause in _RETRY_PAUSES:
        try:
            return attempt()
        except TransientError as error:
            if error.retry_after is None or error.retry_after > _RETRY_PAUSES[-1]:
                raise
            time.sleep(max(pause, error.retry_after))
    return attempt()


def _resolve(model: str) -> tuple[ModelFile, ...]:
    scheme, rest = _split(model)
    on_hub = scheme == "hf" or HUB_ADDRESS.match(model)
    if not scheme and not on_hub:
        return local.resolve(model)
    if scheme == "pvc":
        return local.resolve_in_claim(model)
    from kubefit_core.sources import hub, registry, web

    if on_hub:
        return hub.resolve(model)
    if scheme in ("oci", "ollama"):
        return registry.resolve(scheme, rest)
    if scheme in ("http", "https", "s3"):
        return web.resolve(f"{scheme}://{rest}")
    raise SourceError(
        f"{scheme}:// is not a source that kubefit reads; use hf://, ollama://, oci://, s3://, "
        "https://, http://, pvc:// or a path"
    )


def _with_stated_digests(files: tuple[ModelFile, ...], sha256: str) -> tuple[ModelFile, ...]:
    digests = re.findall(r"[0-9a-f]{64}", sha256.lower())
    if len(digests) != len(files):
        raise SourceError(
            f"sha256 has {len(digests)} digests for a model of {len(files)} files; give one for "
            "each file, in order, separated by commas"
        )
    for file, digest in zip(files, digests, strict=True):
        if file.sha256 not in (None, digest):
            raise SourceError(
                f"the source now has SHA-256 {file.sha256}, not the {digest} in sha256; name the "
                "revision that has those bytes, or change sha256"
            )
    return tuple(
        file.model_copy(update={"sha256": digest, "etag": None})
        for file, digest in zip(files, digests, strict=True)
    )


def read_headers(files: Sequence[ModelFile]) -> list[gguf_header.Header]:
    """Reads the header of each file, without its weights."""
    if not is_remote(files[0]):
        return [gguf_header.read(Path(file.url)) for file in files]
    from kubefit_core.sources import web

    return _with_retries(lambda: web.read_headers(files))


def download_all(
    files: Sequence[ModelFile], progress: Progress = lambda done, total: None
) -> dict[Role, Path]:
    """Downloads each role's files into a cache entry of their own, and returns the paths."""
    return {role: download(shards, progress) for role, shards in by_role(files).items()}


def download(files: Sequence[ModelFile], progress: Progress = lambda done, total: None) -> Path:
    """Returns the path of the first file, which has the others beside it.

    The files are safe from eviction for as long as this process lives.
    """
    if not is_remote(files[0]):
        return local.verify(files)
    from kubefit_core.sources import cache, child

    entry = cache.CacheEntry(files)
    entry.hold()
    if not entry.complete:
        child.run(files, progress)
    return entry.paths[0]
