"""`hf://org/repo`, `hf://org/repo:QUANT` and `hf://org/repo/path.gguf`."""

import os
import re
from pathlib import PurePosixPath

from kubefit_core.plan import ModelFile
from kubefit_core.sources.naming import SourceError, shards

DEFAULT_QUANTIZATION = "Q4_K_M"
_TIMEOUT_SECONDS = 30

_REFERENCE = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:\s*:\s*([\w.-]+)|/(.+))?/?", re.ASCII)
_QUANTIZATION = re.compile(
    r"(?<![A-Z0-9])((?:UD-)?(?:[IT]?Q\d(?:_[A-Z0-9]{1,3})*|B?FP?16|FP?32|(?:MX|NV)FP4(?:_MOE)?))"
    r"(?![A-Z0-9])"
)


def authorization(url: str) -> dict[str, str]:
    """The user's token, for the hub's own addresses only."""
    if not url.startswith(f"{_endpoint()}/"):
        return {}
    from huggingface_hub import get_token

    token = get_token()
    return {"Authorization": f"Bearer {token}"} if token else {}


def resolve(reference: str) -> tuple[ModelFile, ...]:
    import httpx2
    from huggingface_hub import HfApi, RepoFile, hf_hub_url
    from huggingface_hub.errors import HfHubHTTPError, HFValidationError

    match = _REFERENCE.fullmatch(reference)
    if not match:
        raise SourceError(
            f"hf://{reference} is not a model; write hf://org/repo:QUANT or hf://org/repo/path.gguf"
        )
    repository, quantization, path = match.groups()
    try:
        api = HfApi(_endpoint())
        commit = api.model_info(repository, timeout=_TIMEOUT_SECONDS).sha
        tree = api.list_repo_tree(repository, recursive=True, revision=commit)
        listed = {entry.path: entry for entry in tree if isinstance(entry, RepoFile)}
    except HfHubHTTPError as error:
        raise SourceError(
            f"the hub answered {error.response.status_code} for hf://{repository}; check the name, "
            "and set HF_TOKEN if the repository is private or gated"
        ) from error
    except (httpx2.HTTPError, HFValidationError) as error:
        raise SourceError(f"cannot look up hf://{repository} at {_endpoint()}: {error}") from error

    files = []
    for name in shards(path or _choose(repository, list(listed), quantization)):
        if not (entry := listed.get(name)):
            raise SourceError(f"hf://{repository} has no {name}; {_contents(list(listed))}")
        url = hf_hub_url(repository, name, revision=commit, endpoint=_endpoint())
        sha256 = entry.lfs.sha256 if entry.lfs else None
        files.append(ModelFile(url=url, size=entry.size, sha256=sha256))
    return tuple(files)


def _endpoint() -> str:
    from huggingface_hub.constants import ENDPOINT

    return (os.environ.get("HF_ENDPOINT") or ENDPOINT).rstrip("/")


def _choose(repository: str, names: list[str], quantization: str | None) -> str:
    wanted = (quantization or DEFAULT_QUANTIZATION).upper()
    models = _models(names)
    for label in (wanted, f"UD-{wanted}"):
        if found := [name for name, has in models.items() if has == label]:
            return min(found, key=lambda name: (len(shards(name)), len(name), name))
    raise SourceError(f"hf://{repository} has no {wanted} file; {_contents(names)}")


def _models(names: list[str]) -> dict[str, str]:
    """Each GGUF file but the projectors, with its quantization, or its name if it tells none."""
    return {
        name: (_QUANTIZATION.findall(name.upper()) or [name])[-1]
        for name in names
        if name.lower().endswith(".gguf") and "mmproj" not in PurePosixPath(name).name.lower()
    }


def _contents(names: list[str]) -> str:
    if choices := sorted(set(_models(names).values())):
        return f"choose from {', '.join(choices[:40])}"
    return "it holds no GGUF model at all, so name a repository that does (often ending in -GGUF)"
