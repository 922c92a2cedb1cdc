"""Compiles and runs a template with Jinja, which is slow to import."""

from collections.abc import ItemsView, Iterator, KeysView, ValuesView
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, NoReturn

import jinja2
import msgspec
from jinja2 import meta
from jinja2.runtime import Context
from jinja2.utils import missing

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.templates import sandbox
from evalsweep.orchestrator.templates.errors import too_much, undefined
from evalsweep.orchestrator.templates.variables import Printable, Shot, Written, column_for, variables_of
from evalsweep.providers.records import Json

_VIEWS = (KeysView, ValuesView, ItemsView)


def _in_json(value: Any) -> Any:
    if isinstance(value, Written):
        return msgspec.Raw(value.text.lower().encode())
    return list(value) if isinstance(value, _VIEWS) else str(_printed(value))


def _printed(value: Any) -> Any:
    if isinstance(value, str | Printable):
        return value
    if isinstance(value, (bool, list, tuple, dict, *_VIEWS)):
        return msgspec.json.format(msgspec.json.encode(value, enc_hook=_in_json), indent=0).decode()
    if not isinstance(value, jinja2.Undefined) and (callable(value) or isinstance(value, Iterator)):
        raise TypeError("it prints a function or a sequence that was not read; add () or `| list`")
    return "" if value is None else value


class _MissingName(jinja2.UndefinedError):
    """A template read a variable that the case lacks."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


class _Undefined(jinja2.StrictUndefined):
    """Fails with the variable's name as a field."""

    def __init__(self, hint: str | None = None, obj: Any = missing, name: Any = None, exc: Any = None) -> None:
        is_variable = obj is missing and isinstance(name, str)
        failure: Any = partial(_MissingName, name if is_variable else "")
        if isinstance(obj, Shot):
            hint = f"the example '{obj['id']}' has no '{name}'"
        super().__init__(hint, obj, name, exc or failure)


def _refuse_file(name: str) -> NoReturn:
    """A prompt's includes were written into it when it was loaded, so any other file would not be in the snapshot."""
    advice = "Only a prompt can read a file, and only by {% include %}. Move the text into the template."
    raise EvalsError("invalid_template", f"asks for the file '{name}'", advice)


_ENVIRONMENT = sandbox.Sandbox(_printed, _Undefined)
_ENVIRONMENT.loader = jinja2.FunctionLoader(_refuse_file)


@dataclass(slots=True)
class Compiled:
    """A template that is ready to be filled."""

    template: jinja2.Template
    names: frozenset[str]  # of the variables that it uses
    overruns: int = 0  # on how many cases in a row it has run out of time


@lru_cache(maxsize=1024)
def compiled(source: str) -> Compiled:
    sandbox.begin()
    try:
        tree = _ENVIRONMENT.guarded(_ENVIRONMENT.parse(source))
        return Compiled(_ENVIRONMENT.from_string(tree), frozenset(meta.find_undeclared_variables(tree)))
    except jinja2.TemplateSyntaxError as error:
        advice = "Correct the template. For literal braces, put the text in {% raw %}...{% endraw %}."
        raise EvalsError("invalid_template", f"Bad template: {error}", advice, line=error.lineno) from None
    except (RecursionError, SyntaxError, ValueError, MemoryError):  # from Python's own compiler
        message = "Bad template: it is nested too deeply, or can't be compiled."
        raise EvalsError("invalid_template", message, "Simplify it.", line=1) from None


def fill(source: str, case: Case, extra: Json) -> str:
    program = compiled(source)
    template, names, overruns = program.template, program.names, program.overruns
    known = variables_of(case) | extra
    if lacking := names - known.keys():
        known |= {name: known[column] for name in lacking if (column := column_for(name, known, case))}
    sandbox.begin(overruns, case.id)
    program.overruns = 0
    try:
        context = Context(_ENVIRONMENT, _ENVIRONMENT.globals | known, None, template.blocks)  # `render` is much slower
        return sandbox.joined(template.root_render_func(context))
    except jinja2.UndefinedError as error:
        raise undefined(source, case, str(error), error.name if isinstance(error, _MissingName) else "") from None
    except sandbox.Runaway as error:
        program.overruns = overruns + isinstance(error, sandbox.Overtime)
        raise too_much(case, str(error)) from None
    except EvalsError as error:
        error.message = f"Case '{case.id}': the template {error}."
        raise
    except (OverflowError, RecursionError, MemoryError):
        raise too_much(case, "loops, recurses or counts too far") from None
    except Exception as error:  # a template is a program, and can raise anything
        message = f"Case '{case.id}': the template failed: {error}"
        raise EvalsError("invalid_template", message[:300], "Correct the template or the case.") from None
