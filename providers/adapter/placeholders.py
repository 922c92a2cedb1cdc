"""Texts with `{{ expression }}` and `${VARIABLE}` in them. Each is split once, so what fills it is never read again."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from evalsweep.providers.adapter.definition import Location
from evalsweep.providers.adapter.selectors import Selector
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.json_paths import ranked
from evalsweep.providers.records import Json, as_text

INPUTS = ("prompt", "system", "messages", "case", "tools", "schema", "session", "state")
SETTINGS = ("args", "params")
REPLIES = ("reply", "steps")
_PLACEHOLDER = re.compile(r"\{\{(.*?)\}\}", re.DOTALL)


@dataclass
class Preparation:
    """What is known while an adapter is prepared, before any case."""

    settings: Json  # `args` and `params`
    expand: Callable[[str], str]  # fills in `${VARIABLE}`
    has_model: bool  # without one, `params` and the arguments that have no default are unknown
    earlier: list[str] = field(default_factory=list)  # the steps so far
    from_case: list["Placeholder"] = field(default_factory=list)


class Placeholder:
    """One `{{ expression }}`. Making it checks that the names it reads will be there."""

    def __init__(self, source: str, location: Location, context: Preparation) -> None:
        self.selector = Selector(source, location)
        roots = self.selector.roots
        known = [*INPUTS, *SETTINGS, *(REPLIES if context.earlier else ())]
        if unknown := sorted(roots.difference(known)):
            advice = f"For a case's variable, write case.{unknown[0]}. The filled-in prompt is `prompt`."
            if unknown[0] in context.earlier:
                advice = f"Write steps.{unknown[0]}."
            raise location.invalid(f"`{unknown[0]}` is not known here.", advice, *ranked(unknown[0], known))
        for name in re.findall(r"(?<![\w.])steps\.(\w+)", source) if "steps" in roots else ():
            if name not in context.earlier:
                advice = f"Use one of: {', '.join(context.earlier)}."
                raise location.invalid(f"No earlier step is named '{name}'.", advice, *context.earlier)
        self.is_setting = roots.issubset(SETTINGS)
        self.is_reply = not roots.isdisjoint(REPLIES)
        self.setting = self._setting(context) if self.is_setting else None
        if not (self.is_setting or self.is_reply):
            context.from_case.append(self)

    def _setting(self, context: Preparation) -> Any:
        unset = [name for name, value in context.settings["args"].items() if value is None]
        waits = "params" in self.selector.roots or any(f"args.{name}" in self.selector.source for name in unset)
        return "${UNKNOWN}" if waits and not context.has_model else self.value(context.settings)

    def value(self, scope: Json) -> Any:
        try:
            # Only what can explain a miss is passed, which keeps the alternatives to the point.
            return self.selector.pick(
                {root: scope.get(root) for root in self.selector.roots}, nullable=not self.is_reply
            )
        except CallError as error:
            if not self.is_reply:
                error.fault, error.code = Fault.REFUSED, "undefined_variable"
                if "case" in scope and not self.is_setting:
                    error.message = f"Case '{scope['case'].get('id')}': {error.message}"
            raise


class TextTemplate:
    """A text from an adapter file, split into plain text and placeholders."""

    def __init__(self, source: str, location: Location, context: Preparation) -> None:
        self.location = location
        self.parts: list[str | Placeholder] = []
        for position, piece in enumerate(_PLACEHOLDER.split(source)):
            if position % 2:
                self.parts.append(Placeholder(piece, location, context))
            elif "{{" in piece or "{%" in piece:
                advice = "A blank is {{ expression }}, in JMESPath. For the characters themselves, write {{ '{{' }}."
                raise location.invalid("This text has a {{ that is not closed, or a {%.", advice)
            elif piece:
                with location.blamed():
                    self.parts.append(context.expand(piece))

    def fill(self, scope: Json) -> str:
        return "".join(part if isinstance(part, str) else as_text(part.value(scope)) for part in self.parts)

    def value(self, scope: Json) -> Any:
        """A blank that stands alone keeps its type."""
        alone = self.parts[0] if len(self.parts) == 1 else None
        return alone.value(scope) if isinstance(alone, Placeholder) else self.fill(scope)


def prepared(value: Any, location: Location, context: Preparation) -> Any:
    """JSON-like data with a `TextTemplate` for each of its strings."""
    if isinstance(value, dict):
        if any("{{" in key for key in value):
            raise location.invalid("A name can't hold a blank.", "Put {{ }} in values only.")
        return {key: prepared(item, location / key, context) for key, item in value.items()}
    if isinstance(value, list):
        return [prepared(item, location / position, context) for position, item in enumerate(value)]
    return TextTemplate(value, location, context) if isinstance(value, str) else value


def map_leaves(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, dict):
        return {key: map_leaves(item, kind, change) for key, item in value.items()}
    if isinstance(value, list):
        return [map_leaves(item, kind, change) for item in value]
    return change(value) if isinstance(value, kind) else value
