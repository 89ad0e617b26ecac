"""Runs a Jinja chat template in a sandbox, with what templates expect of their host."""

import json
import signal
from datetime import datetime
from typing import Any, ClassVar, NoReturn

from jinja2 import TemplateSyntaxError, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

CPU_SECONDS = 3


class TemplateError(Exception):
    """The template could not be compiled or rendered, or raised an error of its own."""


class _OutOfTime(BaseException):
    """This is not an Exception, since Jinja catches those while it folds constants."""


class _GenerationTag(Extension):
    """`{% generation %}` marks the assistant's part for training, and means nothing here."""

    tags: ClassVar = {"generation"}  # type: ignore[misc]

    def parse(self, parser: Parser) -> list[nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


def _to_json(value: Any, indent: int | None = None, **options: Any) -> str:
    """Replaces Jinja's own filter, which escapes HTML as models were not trained to expect."""
    options["ensure_ascii"] = False
    return json.dumps(value, indent=indent, **options)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _out_of_time(*_: object) -> NoReturn:
    raise _OutOfTime


class ChatTemplate:
    """A template that is compiled at its first rendering, so that the time limit covers that."""

    def __init__(self, source: str, bos_token: str, eos_token: str) -> None:
        self.source = source
        self._environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[loopcontrols, _GenerationTag]
        )
        self._environment.filters["tojson"] = _to_json
        self._environment.globals.update(
            bos_token=bos_token,
            eos_token=eos_token,
            raise_exception=_raise,
            strftime_now=lambda form: datetime.now().strftime(form),
        )
        self._compiled: Any = None

    def render(self, **variables: Any) -> str:
        signal.signal(signal.SIGVTALRM, _out_of_time)
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
        try:
            self._compiled = self._compiled or self._environment.from_string(self.source)
            return str(self._compiled.render(variables))
        except _OutOfTime:
            raise TemplateError(f"it ran for more than {CPU_SECONDS} s") from None
        except MemoryError:
            raise TemplateError("it ran out of memory") from None
        except TemplateSyntaxError as error:
            raise TemplateError(f"line {error.lineno}: {error.message}") from None
        except Exception as error:
            raise TemplateError(str(error)[:500]) from None
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
