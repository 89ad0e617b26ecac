"""Where models come from: resolving a name to pinned files, and reading or downloading them.

Modules that need an HTTP client are imported on use, so a local model costs none.
"""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

from kubefit_core import header
from kubefit_core.header import Header
from kubefit_core.plan import ModelFile
from kubefit_core.sources import local
from kubefit_core.sources.naming import SourceError, is_remote

__all__ = ["SourceError", "download", "read_headers", "resolve"]


def resolve(model: str) -> tuple[ModelFile, ...]:
    """The model's files, in order. Naming any shard of a split model brings all of them."""
    model = model.strip()
    url = re.fullmatch(r"([a-z][a-z0-9+.-]*)://(.*)", model, re.IGNORECASE | re.DOTALL)
    if not url:
        return local.resolve(model)
    scheme, rest = url[1].lower(), url[2]
    if scheme == "hf":
        from kubefit_core.sources import hub

        return hub.resolve(rest)
    if scheme in ("http", "https"):
        from kubefit_core.sources import web

        return web.resolve(f"{scheme}://{rest}")
    raise SourceError(
        f"{scheme}:// is not a source that kubefit reads; use hf://, https://, http:// or a path"
    )


def read_headers(files: Sequence[ModelFile]) -> list[Header]:
    if not is_remote(files[0]):
        return [header.read(Path(file.url)) for file in files]
    from kubefit_core.sources import web

    return web.read_headers(files)


def download(
    files: Sequence[ModelFile], progress: Callable[[int, int], None] | None = None
) -> Path:
    """The path of the first file, with the others beside it. `progress` gets bytes of a total."""
    if not is_remote(files[0]):
        return Path(files[0].url)
    from kubefit_core.sources import cache

    return cache.fetch(files, progress or (lambda done, total: None))
