"""The scorer for JSON: an output, or data such as a trial's state."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, ClassVar, Literal

import msgspec

from evalsweep.orchestrator import json_schema
from evalsweep.orchestrator.escaping import clipped
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Share
from evalsweep.orchestrator.scoring.base import Scorer, ScoringContext, Verdict, quoted
from evalsweep.providers.records import Json

_ABSENT: Any = object()
_FENCE = re.compile(r"^[ \t]*```", re.MULTILINE)


def parse(text: str) -> Any:
    """Strict JSON, which has no NaN. Raises ValueError."""
    try:
        return msgspec.json.decode(text)
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(f"{quoted(text)} is not JSON ({str(error).removeprefix('JSON is malformed: ')})") from None


def unfenced(text: str) -> str:
    """The content of the code fence that is all of the text, or else the text."""
    text = text.strip()
    if len(text) >= 6 and text.startswith("```") and text.endswith("```"):
        return re.sub(r"(?i)\Ajson", "", text[3:-3].strip()).strip()
    return text


def same(got: Any, wanted: Any) -> bool:
    """As `==`, except that true is not 1."""
    if isinstance(got, dict) and isinstance(wanted, dict):
        return got.keys() == wanted.keys() and all(same(got[key], wanted[key]) for key in got)
    if isinstance(got, list) and isinstance(wanted, list):
        return len(got) == len(wanted) and all(map(same, got, wanted))
    return bool(got == wanted) and isinstance(got, bool) == isinstance(wanted, bool)


def _at(value: Any, path: str) -> Any:
    if isinstance(value, dict) and path in value:
        return value[path]
    for step in path.split("."):
        if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
            value = value[int(step)]
        else:
            value = value.get(step, _ABSENT) if isinstance(value, dict) else _ABSENT
    return value


def shown(value: Any, most: int = 60) -> str:
    return "nothing" if value is _ABSENT else clipped(json.dumps(value, ensure_ascii=False), most)


def _difference(path: str, got: Any, wanted: Any, is_loose: bool) -> str | None:
    """The first. If `is_loose`, a mapping at any depth may have further keys, unless the one wanted is empty."""
    inner: Iterable[tuple[Any, Any, Any]]
    if is_loose and wanted and isinstance(got, dict) and isinstance(wanted, dict):
        inner = ((key, got.get(key, _ABSENT), item) for key, item in wanted.items())
    elif is_loose and isinstance(got, list) and isinstance(wanted, list) and len(got) == len(wanted):
        inner = zip(range(len(got)), got, wanted, strict=True)
    else:
        return None if same(got, wanted) else f"{path}: expected {shown(wanted)}, got {shown(got)}"
    return next(filter(None, (_difference(f"{path}.{key}", a, b, True) for key, a, b in inner)), None)


class JsonOutput(Scorer, tag="json", kw_only=True):
    """The output is JSON, fits `schema`, and has the golden's fields if `match` or `fields` asks for that."""

    threshold: Share = 1.0  # every compared field
    schema: Json | None = None
    match: Literal["fields", "exact"] | None = None
    fields: list[str] = []
    fence: bool = False

    reads_json: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.fields and self.match == "exact":
            raise ValueError("`match: exact` compares the whole output, so it takes no `fields`.")
        if self.schema is not None:
            json_schema.check(self.schema)

    @property
    def compares_golden(self) -> bool:
        return bool(self.match or self.fields)

    def applies(self, case: Case) -> bool:
        return case.expected is not None or self.schema is not None or not self.compares_golden

    def check(self, case: Case, root: Path) -> None:
        with self.reading_golden(case):
            self._wanted(case)

    def _wanted(self, case: Case) -> dict[str | None, Any]:
        """The golden's value at each path that is compared. None is the path of the whole."""
        if case.expected is None or not self.compares_golden:
            return {}
        try:
            golden = parse(unfenced(case.expected))
        except ValueError as error:
            raise ValueError(f"{error}. To compare a field with a plain label, use `exact` with `extract`.") from None
        if self.of == "state" and self.match == "fields" and not isinstance(golden, dict):
            raise ValueError('It is no state. To check calls too, write {"tool_calls": […], "state": {…}}.')
        if self.match == "exact" or not (self.fields or (golden and isinstance(golden, dict))):
            return {None: golden}
        wanted: dict[str | None, Any] = {path: _at(golden, path) for path in self.fields or golden}
        if absent := [path for path, value in wanted.items() if value is _ABSENT]:
            raise ValueError(f"The golden has no field '{absent[0]}'.")
        return wanted

    def _text(self, output: str) -> str:
        if not self.fence:
            return output
        marks = list(_FENCE.finditer(output))
        return unfenced(output[marks[0].start() : marks[1].end()] if len(marks) == 2 else output)

    async def measure(self, context: ScoringContext) -> Verdict:
        try:
            got = parse(self._text(context.output))
        except ValueError as error:
            fenced = "```" in context.output and not self.fence
            return Verdict(0.0, f"{error}{'; `fence: true` allows a code fence' if fenced else ''}", False)
        if self.schema is not None and (fault := json_schema.first_fault(self.schema, got)):
            return Verdict(0.0, f"breaks the schema at {fault}", False)
        if not (wanted := self._wanted(context.case)):
            return Verdict(1.0, "is valid JSON" if self.schema is None else "fits the schema")
        is_loose = self.of is not None and self.match == "fields" and not self.fields
        faults = (
            _difference(path or self.of or "output", got if path is None else _at(got, path), value, is_loose)
            for path, value in wanted.items()
        )
        wrong = list(filter(None, faults))
        return Verdict(1 - len(wrong) / len(wanted), "; ".join(wrong[:5]) or "agrees with the golden")
