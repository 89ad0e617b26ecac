"""Models on this machine's disk."""

from pathlib import Path

from kubefit_core.plan import ModelFile
from kubefit_core.sources.naming import SourceError, shards


def resolve(model: str) -> tuple[ModelFile, ...]:
    # Links stay as they are: shards are found by the name, which a link's target may not have.
    return tuple(_pin(Path(path)) for path in shards(str(Path(model).expanduser().absolute())))


def _pin(path: Path) -> ModelFile:
    try:
        size = path.stat().st_size
    except OSError as error:
        raise SourceError(
            f"cannot read {path}: {error.strerror}; name a GGUF file, hf://org/repo or a URL"
        ) from error
    if not path.is_file():
        raise SourceError(f"{path} is not a file; name the model's .gguf file")
    return ModelFile(url=str(path), size=size)
