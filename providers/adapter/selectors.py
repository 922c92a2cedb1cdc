"""The JMESPath expressions of an adapter file."""

import json
from collections import deque
from typing import Any

from evalsweep.providers.adapter.definition import Location
from evalsweep.providers.errors import CallError, Fault
from evalsweep.providers.json_paths import BadPath, JsonPath, ranked

MOST_ALTERNATIVES, MOST_SEARCHED = 12, 300


class Selector(JsonPath):
    """A JMESPath expression from an adapter file, which blames its own line when it finds nothing."""

    def __init__(self, source: str, location: Location) -> None:
        self.location = location
        try:
            super().__init__(source)
        except BadPath as error:
            raise location.invalid(*error.args) from None

    def pick(self, value: Any, nullable: bool = False) -> Any:
        found, missing = self.search(value)
        if (missing and not self.expects_gaps) or (found is None and not nullable):
            raise self.failure(value, "selects nothing" if missing else "is null")
        return found

    def holds(self, value: Any, strict: bool = False) -> bool:
        """If `strict`, comparing a field that is not there is an error, as it could never come true."""
        found, missing = self.search(value)
        if strict and missing and self.compares and not self.expects_gaps:
            error = self.failure(value, f"compares `{missing[0]}`, which is not there")
            error.suggestion = f"{error.suggestion} Text goes in single quotes: status == 'done'."
            raise error
        return found is not False and found not in (None, "", [], {})

    def failure(self, value: Any, problem: str) -> CallError:
        names = ranked(self.source, fields_of(value))[:MOST_ALTERNATIVES]
        message = f"`{self.source}` {problem}."
        if not names:
            message += f" The value is: {json.dumps(value, ensure_ascii=False)}"
            advice = 'To take the whole value, write "@".'
        elif names[0] == self.source:
            advice = f"Select another field, or give a default: {self.source} || ''"
        else:
            advice = f"Use a field that is there, such as {names[0]}."
        return self.location.mark(CallError(Fault.REJECTED, "selector_failed", message, advice, names))


def fields_of(value: Any) -> list[str]:
    """Selectors of a value's leaves, the shallowest first. A list's first item stands for the rest."""
    leaves: list[str] = []
    queue = deque([("", value)])
    while queue and len(leaves) < MOST_SEARCHED:
        path, item = queue.popleft()
        if isinstance(item, dict) and item:
            queue.extend((f"{path}.{_quoted(key)}".lstrip("."), inner) for key, inner in item.items())
        elif isinstance(item, list) and item:
            queue.append((f"{path}[0]", item[0]))
        elif path:
            leaves.append(path)
    return leaves


def _quoted(key: str) -> str:
    return key if key.isascii() and key.isidentifier() else json.dumps(key, ensure_ascii=False)
