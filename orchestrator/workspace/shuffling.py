"""Shuffles each case's choices by its id, and moves the golden with them."""

import re
from typing import Any

from msgspec.structs import replace

from evalsweep.orchestrator.conversion import as_text, native
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.records.cases import Case, digest
from evalsweep.orchestrator.scoring.grader import scorers_for
from evalsweep.orchestrator.scoring.scorers.choice import MultipleChoice, find_letter, index_in
from evalsweep.orchestrator.templates import identifier
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats.parsing import parse_json

# Such a choice means something else once the others have moved.
_REFERS = re.compile(
    r"(?i)\b(?:of the|all|none) (?:\w+ )?(?:above|preceding)\b"
    r"|^\W*(?:(?:both|either|neither|only|options?|choices?|answers?) )*"
    r"\(?[a-e]\)?(?:(?:,? (?:and|or|nor|&)|,) \(?[a-e]\)?)+(?: only| (?:are|is) \w+)?\W*$"
)


class Shuffler:
    """Applies `shuffle` of config.yaml, which names a column that holds the choices, or a column for each."""

    def __init__(self, use_case: UseCase) -> None:
        self.use_case, self.names = use_case, use_case.config.shuffle
        self._seen: set[str] = set()
        self._kept, self._first_kept = 0, ""

    def shuffled(self, case: Case) -> Case:
        columns = self._columns(case)
        if not columns:
            return case
        choices = self._choices(case, columns)
        if (order := _order(case, choices)) is None:
            self._kept, self._first_kept = self._kept + 1, self._first_kept or case.id
            return case
        places = {old: new for new, old in enumerate(order)}
        goldens = [self._moved(case, one, choices, places) for one in case.accepted() or filter(None, [case.expected])]
        moved = replace(case, expected=as_text(goldens) if case.listed == "any" else next(iter(goldens), None))
        if len(self.names) > 1:
            origins = {column: columns[old] for column, old in zip(columns, order, strict=True)}
            for part in ("vars", "written", "images"):
                old = getattr(case, part)
                names = ((name, origins.get(name, name)) for name in case.vars)
                setattr(moved, part, {name: old[origin] for name, origin in names if origin in old})
            return moved
        (column,), values = columns, list(choices.values())
        items = [values[old] for old in order]
        whole = items if isinstance(case.vars[column], list) else dict(zip(choices, items, strict=True))
        moved.vars = case.vars | {column: native(whole)}
        moved.written = case.written | ({column: as_text(whole)} if column in case.written else {})
        return moved

    def as_published(self, shown: Case, golden: str) -> str:
        """A golden for the shuffled case, as it is written for the order in the files."""
        if not (columns := self._columns(shown)):
            return golden
        order = _order(shown, choices := self._choices(shown, columns))
        return golden if order is None else self._moved(shown, golden, choices, dict(enumerate(order)))

    def _columns(self, case: Case) -> list[str]:
        own = {identifier(name): name for name in case.vars}
        self._seen.update(own)
        found = [own[name] for name in map(identifier, self.names) if name in own]
        if list(map(identifier, found)) != list(map(identifier, self.names[: len(found)])):
            lacking = next(name for name in self.names if identifier(name) not in own)
            message = f"Case '{case.id}' has no '{lacking}' to shuffle."
            raise EvalsError("column_not_found", message, "Correct `shuffle`.", alternatives=near(lacking, case.vars))
        return found

    def _choices(self, case: Case, columns: list[str]) -> dict[str, Any]:
        """By column or key. Those of a list have labels that no golden is."""
        if len(self.names) > 1:
            return {column: case.written.get(column, case.vars[column]) for column in columns}
        (column,) = columns
        value = parse_json(case.written[column]) if column in case.written else case.vars[column]
        if not isinstance(value, list | dict):
            advice = f"List a column for each choice. If a cell holds JSON, add `columns: {{{column}: '{column}[*]'}}`."
            raise EvalsError("invalid_case", f"Case '{case.id}': '{column}' is no list of choices to shuffle.", advice)
        return value if isinstance(value, dict) else {f"\x00{at}": item for at, item in enumerate(value)}

    def _moved(self, case: Case, golden: str, choices: dict[str, Any], places: dict[int, int]) -> str:
        """The golden in the form that it had: a label, a letter, an index or a choice's text."""
        text, labels = golden.strip(), list(choices)
        scorers = (one for _, one in scorers_for(case.with_golden(text), self.use_case.config.scorers))
        scorer = next((one for one in scorers if isinstance(one, MultipleChoice)), None)
        is_text = text.casefold() in (as_text(choice).strip().casefold() for choice in choices.values())
        if scorer and (index := index_in(text)) is not None:
            if (first := scorer.first_index or 0) <= index < first + len(places):
                return str(places[index - first] + first)
        elif is_text and not scorer:
            if not (len(text) == 1 and ord(text.upper()[0]) - ord("A") in places):
                return golden
        elif text in labels:
            return labels[places[labels.index(text)]]
        elif (
            len(places) <= 26 and (letter := find_letter(text)) and (old := ord(letter[1].upper()) - ord("A")) in places
        ):
            return text[: letter.start(1)] + chr(ord(letter[1]) + places[old] - old) + text[letter.end(1) :]
        message = f"Case '{case.id}': can't tell which of its {len(places)} choices the golden {text[:40]!r} means."
        advice = "Give a letter or an index, with the scorer multiple-choice. Else give the choice's own text."
        raise EvalsError("invalid_case", message, advice)

    def finish(self) -> None:
        """After the last case."""
        if self._seen and (lacking := next((name for name in self.names if identifier(name) not in self._seen), None)):
            message, names = f"`shuffle` names '{lacking}', which no case has.", near(lacking, self._seen)
            with self.use_case.setting("shuffle"):
                raise EvalsError("column_not_found", message, "Correct `shuffle`.", alternatives=names)
        if self._kept:
            cause = f"{self._kept:,} of the cases, such as '{self._first_kept}', are not shuffled"
            self.use_case.doubt("shuffle", f'{cause}, as a choice like "none of the above" refers to the others.')


def _order(case: Case, choices: dict[str, Any]) -> list[int] | None:
    """For each place, the one that its choice comes from, or None if they must stay. Blank ones stay anyway."""
    texts = ["" if choice is None else as_text(choice).strip() for choice in choices.values()]
    if any(map(_REFERS.search, texts)):
        return None
    filled = [at for at, text in enumerate(texts) if text]
    drawn = iter(sorted(filled, key=lambda at: digest(["shuffle", case.id, at])))
    return [next(drawn) if text else at for at, text in enumerate(texts)]
