"""Prompt versions: VERSION.txt is one user message, and VERSION.yaml a conversation."""

import re
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from evalsweep.orchestrator import conversion, templates
from evalsweep.orchestrator.errors import EvalsError, conflict, not_found
from evalsweep.orchestrator.records.cases import Case, Prompt
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats.parsing import parse_yaml, read_text, reading
from evalsweep.orchestrator.workspace.root import check_unlike, checked_name, visible

CHAT_SUFFIXES = (".yaml", ".yml")


class PromptMessage(Struct):
    """One message of a chat prompt."""

    role: Literal["system", "user", "assistant"]
    content: str


def version_order(version: str) -> list[tuple[float, str]]:
    """Numbers compare by value, and `v2-draft` comes before `v2`, which comes before `v2.1`."""
    parts = re.findall(r"[0-9]+|[^0-9.]+", version.casefold().removeprefix("v"))
    return [*((int(part), "") if part.isascii() and part.isdecimal() else (-2, part) for part in parts), (-1, version)]


def versions(use_case: UseCase) -> dict[str, Path]:
    """Lowest first."""
    found: dict[str, Path] = {}
    for path in visible(use_case.folder / "prompts"):
        if path.suffix.lower() not in (".txt", *CHAT_SUFFIXES):
            advice = "Name it VERSION.txt, or VERSION.yaml for a list of messages, or move it out of prompts/."
            name = use_case.workspace.name_of(path)
            raise EvalsError("unknown_format", f"{path.name} would not be read as a prompt.", advice, path=name)
        if path.stem in found:
            message = f"{path.name} and {found[path.stem].name} are both prompt '{path.stem}'."
            raise EvalsError("duplicate_prompt", message, "Rename one.", path=use_case.workspace.name_of(path))
        found[path.stem] = path
    return {version: found[version] for version in sorted(found, key=version_order)}


def path_of(use_case: UseCase, version: str) -> Path:
    known = versions(use_case)
    if version not in known:
        raise not_found("prompt", version, known, f"See `evals prompt list --use-case {use_case.name}`.")
    return known[version]


def default_version(use_case: UseCase) -> str:
    if use_case.config.prompt:
        return use_case.config.prompt
    if known := versions(use_case):
        return list(known)[-1]
    advice = f"Run `evals prompt create --use-case {use_case.name} --version v1 --text '{{{{ input }}}}'`."
    message = f"Use case '{use_case.name}' has no prompts/VERSION.txt or .yaml."
    raise EvalsError("prompt_not_found", message, advice)


def parse(version: str, text: str, chat: bool) -> Prompt:
    if not text.strip():
        raise EvalsError("invalid_template", "The prompt is empty.", "Write one, such as {{ input }}.", line=1)
    if not chat:
        templates.variables_in(text)
        return Prompt(version, [{"role": "user", "content": text}])
    raw = parse_yaml(text)
    if not isinstance(raw, list) or not raw:
        advice = "Write a list of {role, content}, or name the file .txt."
        raise EvalsError("invalid_template", "A .yaml prompt must be a list of messages.", advice, line=1)
    turns = [conversion.convert(item, PromptMessage, conversion.line_of(item) or 1) for item in raw]
    for item, turn in zip(raw, turns, strict=True):
        try:
            templates.variables_in(turn.content)
        except EvalsError as error:
            error.line = conversion.line_of(item, "content")
            raise
    return Prompt(version, [{"role": turn.role, "content": turn.content} for turn in turns])


def read(use_case: UseCase, path: Path) -> str:
    with reading(use_case.workspace.name_of(path)):
        return read_text(use_case.workspace.data_file(path))


def load(use_case: UseCase, version: str) -> Prompt:
    path = path_of(use_case, version)
    with reading(use_case.workspace.name_of(path)):
        return with_includes(use_case, parse(version, read(use_case, path), path.suffix.lower() in CHAT_SUFFIXES), path)


def with_includes(use_case: UseCase, prompt: Prompt, path: Path | None = None) -> Prompt:
    """Writes the files that it includes into it. `path` is its own file, if it has one."""
    for position, turn in enumerate(prompt.messages):
        if "include" in turn["content"]:
            from evalsweep.orchestrator.workspace.includes import Includes

            try:
                turn["content"] = Includes(use_case).expanded(turn["content"])
                templates.variables_in(turn["content"])
            except EvalsError as error:
                if not error.path and path and path.suffix.lower() in CHAT_SUFFIXES:
                    error.line = conversion.line_of(parse_yaml(read(use_case, path))[position], "content")
                raise
    return prompt


def names_read(use_case: UseCase) -> set[str]:
    """The variables that any of its prompts reads. A broken prompt is reported where it is used."""
    names: set[str] = set()
    for path in visible(use_case.folder / "prompts"):
        with suppress(EvalsError):
            names |= templates.names_in_prompt(load(use_case, path.stem))
    return names


def line_of_failure(use_case: UseCase, path: Path, prompt: Prompt, case: Case, line: int | None) -> int | None:
    """Where in its file the case can't fill the prompt. `line` was counted within one message, with its includes."""
    text = read(use_case, path)
    if path.suffix.lower() not in CHAT_SUFFIXES:
        return line if prompt.messages[0]["content"] == text else None
    for item, turn in zip(parse_yaml(text), prompt.messages, strict=False):
        try:
            templates.messages(replace(prompt, messages=[turn]), case)
        except EvalsError:
            return conversion.line_of(item, "content")
    return None


def create(use_case: UseCase, version: str, text: str, chat: bool, force: bool) -> bool:
    workspace = use_case.workspace
    path = use_case.folder / "prompts" / (checked_name("prompt", version) + (".yaml" if chat else ".txt"))
    parse(version, text, chat)
    with workspace.editing():
        workspace.use_case(use_case.name)  # it may have been deleted while this waited
        check_unlike("prompt", version, known := versions(use_case))
        if old := known.get(version):
            same_kind = (old.suffix.lower() in CHAT_SUFFIXES) == chat
            if same_kind and read(use_case, old).removesuffix("\n") == text.replace("\r\n", "\n").removesuffix("\n"):
                return False
            if not force:
                raise conflict(f"Prompt '{version}'")
            path = old if same_kind else path
        workspace.write(path, text)
        if old and old != path:
            workspace.remove(old)
        return True


def delete(use_case: UseCase, version: str) -> None:
    with use_case.workspace.editing():
        use_case.workspace.remove(path_of(use_case, version))
