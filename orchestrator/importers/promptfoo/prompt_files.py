"""A suite's prompts, from wherever its config says that they are."""

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.importers.draft import slug, unused
from evalsweep.orchestrator.importers.promptfoo import values
from evalsweep.orchestrator.importers.promptfoo.suite import DATA, FILE, CodeFile, Section, SuiteFiles, is_code
from evalsweep.orchestrator.importers.remarks import Place, Unsupported

_PATH = re.compile(r"\S*\.(txt|md|j2|jsonl?|ya?ml|csv|py|[cm]?[jt]s)(:[\w$]+)?")


@dataclass
class SuitePrompt:
    """One prompt: a template, or a function that gives one."""

    place: Place
    version: str  # its name here
    labels: list[str]  # by which a test or a provider may choose it
    config: Section
    source: str = ""
    function: CodeFile | None = None


def read_prompts(suite: SuiteFiles) -> list[SuitePrompt]:
    config, found = suite.config, dict[str, SuitePrompt]()
    listed: list[tuple[Any, Place]] = list(suite.items(config, "prompts")) if config.get("prompts") else []
    if isinstance(by_path := config.get("prompts"), Section):
        listed = [(Section(by_path.at(raw), {"raw": raw, "label": by_path[raw]}), by_path.at(raw)) for raw in by_path]
    for item, place in listed or [("{{prompt}}", config.place)]:
        with suite.remarks.part(place):
            for prompt in list(_prompts(suite, item if isinstance(item, Section) else Section(place, {"raw": item}))):
                prompt.version = unused(prompt.version or f"v{len(found) + 1}", found)
                found[prompt.version] = prompt
    return list(found.values())


def _prompts(suite: SuiteFiles, given: Section) -> Iterator[SuitePrompt]:
    raw = given.get("raw") or given.get("id")
    if not isinstance(raw, str):
        raise Unsupported("A prompt must be a text, a file, or a mapping with `raw` or `id`.")
    suite.pass_over(given, ("raw", "id", "label", "display", "config"), "a prompt")
    labels = [values.to_text(given[key]) for key in ("label", "id") if given.get(key)]
    name = slug(labels[0]) if "label" in given or (labels and "raw" in given) else ""
    prompt = SuitePrompt(given.place, name, labels, given.section("config"))
    if re.match(r"exec:|(portkey|langfuse|helicone)://", raw):
        raise Unsupported(f"A prompt from `{raw.partition(':')[0]}` can't be brought over. Save it as a file.")
    if not (raw.startswith(FILE) or _PATH.fullmatch(raw)):
        yield replace(prompt, source=raw, labels=labels or [raw])
    elif is_code(raw) and "*" not in raw:
        code = suite.function(raw)
        yield replace(prompt, version=name or slug(code.title), function=code)
    else:
        for path in suite.paths(raw):
            if not (sources := _sources(suite, path)):
                raise Unsupported(f"{suite.name_of(path)} holds no prompt.")
            for source in sources:
                yield replace(prompt, version=name or slug(path.stem), source=source)


def _sources(suite: SuiteFiles, path: Path) -> list[str]:
    text = suite.text(path)
    if path.suffix in DATA:
        try:
            return [values.stringified(suite.loaded(suite.data(path)))]
        except EvalsError:  # it may become JSON or YAML once it is filled in
            return [text]
    if path.suffix == ".txt":
        parts = re.split(r"(?m)^[^\S\n]*---[^\S\n]*$", text.replace("\r\n", "\n"))
        return [part.strip(values.SPACE) for part in parts if part.strip(values.SPACE)]
    if path.suffix in (".md", ".j2"):
        return [text]
    if path.suffix == ".jsonl":
        return list(filter(None, re.split(r"\r?\n", text)))
    if path.suffix == ".csv":
        rows = list(csv.DictReader(io.StringIO(text, newline=""), skipinitialspace=True))
        return [row["prompt"].strip() for row in rows if row.get("prompt")]
    raise Unsupported(f"A prompt can't be read from {path.name}. Name each function's file, or save it as .txt.")
