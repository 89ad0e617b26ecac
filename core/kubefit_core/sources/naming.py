"""What every source shares: the names of files and shards, and the error."""

import re
from pathlib import PurePosixPath
from urllib.parse import unquote, urlsplit

from kubefit_core.errors import KubefitError
from kubefit_core.plan import ModelFile

MAX_SHARDS = 512

_SHARD = re.compile(r"(.*)-\d{5}-of-(\d{5})\.gguf", re.DOTALL)


class SourceError(KubefitError):
    """The model's bytes could not be had; trying again may help."""


def is_remote(file: ModelFile) -> bool:
    return not file.url.startswith("/")


def file_name(file: ModelFile) -> str:
    path = unquote(urlsplit(file.url).path) if is_remote(file) else file.url
    return PurePosixPath(path).name


def shards(path: str) -> list[str]:
    """The paths of all the files that belong with this one, as llama.cpp names them."""
    match = _SHARD.fullmatch(path)
    if not match:
        return [path]
    count = int(match[2])
    if not 1 <= count <= MAX_SHARDS:
        raise SourceError(f"{path} names {count} shards; a model may have 1 to {MAX_SHARDS}")
    return [f"{match[1]}-{index:05d}-of-{count:05d}.gguf" for index in range(1, count + 1)]
