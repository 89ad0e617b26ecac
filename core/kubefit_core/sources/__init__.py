"""Where models come from: resolving a name to pinned files, and reading or downloading them.

Each source turns a name into ModelFiles, and a file's URL into an HTTP request. From there on one
client reads headers and one downloader fetches bytes. Modules that need an HTTP client are
imported on use, so a local model costs none.
"""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TypeVar

from kubefit_core import gguf_header
from kubefit_core.files import ModelFile, Role, Source, by_role
from kubefit_core.gguf_header import Header
from kubefit_core.sources import local
from kubefit_core.sources.naming import (
    HUB_ADDRESS,
    Progress,
    SourceError,
    TransientError,
    is_remote,
    shown,
)

__all__ = ["SourceError", "complete", "download", "download_all", "pin", "read_headers", "resolve"]

T = TypeVar("T")
_PAUSES = (0.2, 1, 3)  # seconds


def pin(sources: Mapping[Role, Source]) -> tuple[ModelFile, ...]:
    """Resolves the source of each role, and marks its files with that role."""
    return tuple(
        file.model_copy(update={"role": role})
        for role, source in sources.items()
        for file in resolve(source.address, source.sha256)
    )


def resolve(model: str, sha256: str | None = None) -> tuple[ModelFile, ...]:
    """The model's files, in order. Naming any shard of a split model brings all of them."""
    files = _despite_hiccups(lambda: _resolve(_cleaned(model)))
    if sha256:
        return _insist(files, sha256)
    if any(is_remote(file) and not (file.sha256 or file.etag) for file in files):
        raise SourceError(
            f"{shown(files[0].url)} gives neither an ETag nor a date, so a replaced file would go "
            "unnoticed; set sha256"
        )
    return files


def complete(model: str, files: tuple[ModelFile, ...]) -> tuple[ModelFile, ...]:
    """Pinned files, with their preset if they were pinned from a registry by 0.2.0 or before.

    Those releases read only the weights' layers. As in `resolve`, an adapter is refused.
    """
    scheme, rest = _split(_cleaned(model))
    if files[0].preset is not None or not files[0].url.startswith("oci://"):
        return files
    from kubefit_core.sources import registry

    return _despite_hiccups(lambda: registry.complete(scheme, rest, files))


def _cleaned(model: str) -> str:
    return model.replace("\ufeff", "").strip()


def _split(model: str) -> tuple[str, str]:
    """The scheme, which a path has not, and the rest."""
    url = re.fullmatch(r"([a-z][a-z0-9+.-]*)://(.*)", model, re.IGNORECASE | re.DOTALL)
    return (url[1].lower(), url[2]) if url else ("", model)


def _despite_hiccups(attempt: Callable[[], T]) -> T:
    """A longer wait is left to the user, or to the operator's next try."""
    for pause in _PAUSES:
        try:
            return attempt()
        except TransientError as error:
            if error.retry_after is None or error.retry_after > _PAUSES[-1]:
                raise
            time.sleep(max(pause, error.retry_after))
    return attempt()


def _resolve(model: str) -> tuple[ModelFile, ...]:
    scheme, rest = _split(model)
    if scheme == "hf" or HUB_ADDRESS.match(model):
        from kubefit_core.sources import hub

        return hub.resolve(model)
    if not scheme:
        return local.resolve(model)
    if scheme == "pvc":
        return local.resolve_in_claim(model)
    if scheme in ("oci", "ollama"):
        from kubefit_core.sources import registry

        return registry.resolve(scheme, rest)
    if scheme in ("http", "https", "s3"):
        from kubefit_core.sources import web

        return web.resolve(f"{scheme}://{rest}")
    raise SourceError(
        f"{scheme}:// is not a source that kubefit reads; use hf://, ollama://, oci://, s3://, "
        "https://, http://, pvc:// or a path"
    )


def _insist(files: tuple[ModelFile, ...], sha256: str) -> tuple[ModelFile, ...]:
    digests = re.findall(r"[0-9a-f]{64}", sha256.lower())
    if len(digests) != len(files):
        raise SourceError(
            f"sha256 has {len(digests)} digests for a model of {len(files)} files; give one for "
            "each file, in order, separated by commas"
        )
    pinned = []
    for file, digest in zip(files, digests, strict=True):
        if file.sha256 not in (None, digest):
            raise SourceError(
                f"the source now has SHA-256 {file.sha256}, not the {digest} in sha256; name the "
                "revision that has those bytes, or change sha256"
            )
        pinned.append(file.model_copy(update={"sha256": digest, "etag": None}))
    return tuple(pinned)


def read_headers(files: Sequence[ModelFile]) -> list[Header]:
    if not is_remote(files[0]):
        return [gguf_header.read(Path(file.url)) for file in files]
    from kubefit_core.sources import web

    return _despite_hiccups(lambda: web.read_headers(files))


def download_all(
    files: Sequence[ModelFile], progress: Progress = lambda done, total: None
) -> dict[Role, Path]:
    """Downloads each role's files into a cache entry of their own, and returns the paths."""
    return {role: download(shards, progress) for role, shards in by_role(files).items()}


def download(files: Sequence[ModelFile], progress: Progress = lambda done, total: None) -> Path:
    """The path of the first file, with the others beside it. They stay while this process lives."""
    if not is_remote(files[0]):
        return local.verify(files)
    from kubefit_core.sources import cache, child

    entry = cache.Entry(files)
    entry.hold()
    if not entry.complete:
        child.run(files, progress)
    return entry.paths[0]
