"""Load the vocabulary, take on a memory limit, then answer one question at a time."""

import resource
import traceback
from pathlib import Path

import psutil

from kubefit_core import gguf_header
from kubefit_core.errors import KubefitError
from kubefit_core.http.errors import ApiError
from kubefit_core.llama.vocabulary import Vocabulary
from kubefit_core.memory.limits import prompt_bytes
from kubefit_core.plan import Plan
from kubefit_core.spec import ModelSpec
from kubefit_server.advice import ContextBounds
from kubefit_server.processes.wire import Channel, Fatal
from kubefit_server.prompt.messages import ModelDescription, PromptCommand, PromptFailed
from kubefit_server.prompt.preparing import Preparer


def main() -> None:
    channel: Channel[PromptCommand] = Channel(PromptCommand)
    path = Path(channel.start.paths["model"])
    spec = ModelSpec.model_validate_json(channel.start.spec)
    context = Plan.model_validate_json(channel.start.plan).context
    try:
        metadata = gguf_header.read(path).metadata
        template = spec.chat_template or metadata.get("tokenizer.chat_template")
        template = str(template) if template else None
        vocabulary = Vocabulary.open(path)
    except KubefitError as error:
        channel.send(Fatal(str(error)))
        return
    bounds = ContextBounds.of(spec, metadata)
    preparer = Preparer(vocabulary, template, context, spec.overflow, bounds)
    limit = psutil.Process().memory_info().data + prompt_bytes(context)
    resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
    if spec.chat_template and (fault := preparer.template_fault()):
        channel.send(Fatal(f"chatTemplate cannot be used: {fault}"))
        return
    calls, reasoning = preparer.dialect.call_format, preparer.dialect.reasoning_format
    channel.send(ModelDescription(vocabulary.size, template, bool(calls), bool(reasoning)))
    while True:
        try:
            channel.send(preparer.prepare(channel.receive()))
        except ApiError as error:
            channel.send(PromptFailed(error.status, error.code, error.message, error.param))
        except MemoryError:
            raise
        except Exception as error:
            traceback.print_tb(error.__traceback__)  # its message might quote the request
            message = f"The request could not be prepared: {error!r:.200}"
            channel.send(PromptFailed(500, "internal_error", message, None))


if __name__ == "__main__":
    main()
