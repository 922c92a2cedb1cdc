"""Tests in a CSV file, where a cell such as `contains: x` is an assertion."""

import csv
import io
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from evalsweep.orchestrator.importers.promptfoo import values
from evalsweep.orchestrator.importers.promptfoo.suite import Section, SuiteFiles
from evalsweep.orchestrator.importers.remarks import Place, Unsupported
from evalsweep.orchestrator.workspace.formats import limits

# Every type that promptfoo knows, since any other text in a cell is an answer to be equalled.
TYPES = (
    r"i?contains(?:-all|-any)?|(?:contains|is)-(?:html|json|sql|xml)|is-refusal|is-valid-[a-z-]+-call|equals|regex"
    r"|starts-with|levenshtein|word-count|latency|cost|finish-reason|javascript|python|ruby|webhook|similar(?::(?:cosine"
    r"|dot|euclidean))?|rouge-[nls]|bleu|gleu|meteor|perplexity(?:-score)?|(?:llm|agent|search)-rubric|g-eval|factuality"
    r"|model-graded-(?:closedqa|factuality)|(?:answer|context|conversation)-relevance|context-(?:faithfulness|recall)"
    r"|classifier|moderation|guardrails|pi|tool-call-f1|skill-used|trace-(?:error-spans|span-count|span-duration)"
    r"|trajectory:(?:goal-success|tool-args-match|step-count|tool-sequence|tool-used)"
)
_ASSERTION = re.compile(rf"((?:not-)?({TYPES}))(?:\((\d+(?:\.\d+)?)\))?(?::(.*))?", re.DOTALL)
_ALIASES = {"fn": "javascript", "eval": "javascript", "grade": "llm-rubric"}
_HAS_THRESHOLD = re.compile(r"answer-relevance|context-.*|cost|latency|levenshtein|rouge-.|similar")
_FIELD = re.compile(r'[\s,]*(?:"((?:[^"\\]|\\.|"")*)"\s*(?:,|\Z)|([^\s,"][^,]*))', re.DOTALL)


def split_list(text: str) -> list[str]:
    """The items of `a, b, "c, d"`."""
    items, at = [], 0
    while found := _FIELD.match(text, at):
        quoted, at = found[1], found.end()
        items.append(found[2].strip() if quoted is None else re.sub(r'\\(["\\])|"(")', r"\1\2", quoted))
    if text[at:].replace(",", "").strip():
        raise Unsupported("A quoted item of its list is not closed, or has no comma after it.")
    return items


def assertion_in(cell: str, place: Place) -> Section:
    word, colon, rest = cell.partition(":")
    if colon and word in _ALIASES:
        return Section(place, {"type": _ALIASES[word], "value": rest.strip()})
    if link := re.fullmatch(r"file://.*\.(?:(py)(?::\w+)?|[cm]?[jt]s)", cell):
        return Section(place, {"type": "python" if link[1] else "javascript", "value": cell})
    if not (found := _ASSERTION.fullmatch(cell)):
        return Section(place, {"type": "equals", "value": cell})
    kind, base, threshold, value = found.groups()
    assertion = Section(place, {"type": kind, "value": value and value.strip()})
    if value and base.endswith(("-all", "-any")):
        assertion["value"] = split_list(value)
    if threshold or _HAS_THRESHOLD.fullmatch(base):
        assertion["threshold"] = values.number(float(threshold or (0.8 if base == "similar" else 0.75)))
    return assertion


def rows_of(suite: SuiteFiles, path: Path) -> Iterator[tuple[dict[str, str], Place]]:
    name, header = suite.name_of(path), None
    csv.field_size_limit(limits.CASE)
    reader, line = csv.reader(io.StringIO(suite.text(path), newline="")), 1
    for cells in reader:
        place, line = Place(name, line), reader.line_num + 1
        if header is None:
            header = [cell.strip() for cell in cells] or None
            if len(cells) == 1 and re.search("[;\t]", cells[0]):
                raise Unsupported("Its cells are not divided by commas. Save it as CSV with commas.", place)
            for column in header or ():
                if re.match(r"_+expected", column, re.IGNORECASE) and not column.startswith("__expected"):
                    what = f"The column `{column}` is a variable, as in promptfoo. Only `__expected` is a check."
                    suite.remarks.change(place, what)
        elif len(cells) == len(header):
            if any(cell.strip() and not column for column, cell in zip(header, cells, strict=True)):
                raise Unsupported("A cell has no name above it. The first row must be the header.", place)
            yield {column: cell for column, cell in zip(header, cells, strict=True) if column}, place
        elif "".join(cells).strip():
            suite.remarks.leave_out(place, f"The row has {len(cells)} cells, and the header has {len(header)}.")


def test_in(row: dict[str, str], place: Place) -> Section:
    """The row as a test in YAML would be."""
    test: dict[str, Any] = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
    thresholds = {}
    for column, cell in row.items():
        if column.startswith("__expected"):
            test["assert"] += (
                [assertion_in(cell.strip(), Place(place.file, place.line, column))] if cell.strip() else []
            )
        elif column in ("__prefix", "__suffix"):
            test["options"][column[2:]] = cell
        elif column in ("__description", "__providerOutput"):
            test |= {column[2:]: cell} if cell else {}
        elif column == "__threshold":
            test |= (
                {"threshold": values.number(n)} if cell.strip() and math.isfinite(n := values.to_number(cell)) else {}
            )
        elif column.startswith("__metadata:") and cell.strip():
            items = [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", cell)]
            test["metadata"][column[11:].removesuffix("[]")] = items if column.endswith("[]") else cell
        elif found := re.fullmatch(r"__config:__expected(\d{0,9}):threshold", column):
            thresholds[int(found[1] or 1) - 1] = values.to_number(cell or "none")
        elif not column.startswith(("__metadata", "__config:")) and column != "__metric":
            test["vars"][column] = cell
    for index, assertion in enumerate(test["assert"]):
        assertion["metric"] = row.get("__metric")
        if index in thresholds:
            if math.isnan(thresholds[index]):
                raise Unsupported("Its `__config` threshold is not a number.")
            assertion["threshold"] = thresholds[index]
    return Section(place, test)
