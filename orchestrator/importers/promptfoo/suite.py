"""A suite's files, read as promptfoo reads them, with the place of everything in them. None of its code is run."""

import os
import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from evalsweep.orchestrator.conversion import Plain, line_of
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.importers.promptfoo import nunjucks, values
from evalsweep.orchestrator.importers.remarks import Place, Remarks, Unsupported
from evalsweep.orchestrator.workspace.formats import limits
from evalsweep.orchestrator.workspace.formats.parsing import ENCODING, parse_json, parse_yaml, read_bytes, reading
from evalsweep.orchestrator.workspace.sources.files import globbed
from evalsweep.providers.records import Json
from evalsweep.providers.secrets.credentials import SECRET_NAME, redacted
from evalsweep.providers.secrets.keys import Keys

FILE = "file://"
DATA = (".yaml", ".yml", ".json")
MOST_VALUES = 5_000_000  # in a file, with what its `$ref`s stand for
_CODE = re.compile(r"(.*\.(?:py|[cm]?[jt]s))(?::([\w$.]+))?")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d{1,2})?", re.ASCII)
_DATE = re.compile(r"\d{4}-\d\d-\d\d([Tt ]+\d\d?:\d\d:\d\d.*)?")


class Section(dict[str, Any]):
    """A mapping of the suite's, which knows where each of its keys stands."""

    def __init__(self, place: Place, content: Json | None = None) -> None:
        super().__init__(content or {})
        self.place = place
        self.places: dict[str, Place] = dict(getattr(content, "places", {}))

    def at(self, key: str) -> Place:
        return self.places.get(key, self.place)

    def __or__(self, other: Any) -> "Section":  # type: ignore[override]
        merged = Section(getattr(other, "place", self.place), {**self, **other})
        merged.places = self.places | getattr(other, "places", {})
        return merged

    def section(self, key: str) -> "Section":
        """The mapping under a key, which is empty if there is none."""
        if not isinstance(found := {} if self.get(key) in (None, "", []) else self[key], dict):
            raise Unsupported(f"`{key}` must be a mapping.", self.at(key))
        return found if isinstance(found, Section) else Section(self.at(key), found)

    def number(self, key: str) -> float | None:
        if self.get(key) is not None and not values.is_number(self[key]):
            raise Unsupported(f"`{key}` must be a number.", self.at(key))
        return self.get(key)


@dataclass(frozen=True)
class CodeFile:
    """A function in one of the suite's files, as in file://checks.js:name."""

    path: Path
    name: str | None

    @property
    def language(self) -> str:
        return "python" if self.path.suffix == ".py" else "javascript"

    @property
    def title(self) -> str:
        return self.name or self.path.stem


def is_file_link(value: Any) -> bool:
    return isinstance(value, str) and value.startswith(FILE)


def is_code(link: str) -> bool:
    return bool(_CODE.fullmatch(link.strip()))


def is_secret(name: str, value: Any) -> bool:
    return bool(SECRET_NAME.search(name)) or (isinstance(value, str) and redacted(value) != value)


class SuiteFiles:
    """The config, and the way to all that it names."""

    def __init__(self, path: Path, keys: Keys) -> None:
        self.folder, self.keys, self.remarks = Path(os.path.abspath(path)).parent, keys, Remarks()
        self._shown_folder = path.parent
        self._lines: dict[str, list[str]] = {}
        self._data: dict[Path, Any] = {}
        self._values = 0
        self.env = Section(Place(str(path)))
        config = self.with_refs(self.data(self.folder / path.name))
        if not isinstance(config, Section):
            advice = "Give the file that has `prompts`, `providers` and `tests`."
            raise EvalsError("invalid_config", f"{path.name} is not a promptfoo config.", advice, path=str(path))
        self.config, self.env = config, config.section("env")
        for name, value in self.env.items():
            if is_secret(name, value) and isinstance(value, str) and not re.search(r"\{\{|\$\{", value):
                self.remarks.hide(value)

    def name_of(self, path: Path) -> str:
        return Path(os.path.normpath(self._shown_folder / os.path.relpath(path, self.folder))).as_posix()

    def path(self, link: str, folder: Path | None = None) -> Path:
        if not (name := self.filled(link).removeprefix(FILE)):
            raise Unsupported("A file's name is empty. If a variable gives it, set that and import again.")
        path = Path(os.path.abspath((folder or self.folder) / name))
        if os.path.exists(path) or not os.path.isfile(name):
            return path
        self.remarks.change(None, f"{name} is not beside the config, so it is taken from the current folder.")
        return Path(os.path.abspath(name))

    def paths(self, link: str, folder: Path | None = None) -> list[Path]:
        """The file, or those that match a glob, in name order."""
        if os.path.isfile(path := self.path(link, folder)):
            return [path]
        patterns, base = [self.filled(link).removeprefix(FILE)], folder or self.folder
        if found := re.fullmatch(r"(.*)\{([^{}]*,[^{}]*)\}(.*)", patterns[0]):
            patterns = [found[1] + choice + found[3] for choice in found[2].split(",")]
        names = {name for pattern in patterns for name in globbed(pattern, base)}
        if files := [file for name in sorted(names) if (file := Path(os.path.abspath(base / name))).is_file()]:
            return files
        raise Unsupported(f"There is no file {path if os.path.isabs(patterns[0]) else self.name_of(path)}.")

    def code(self, link: Any) -> CodeFile | None:
        """The function that a link names, or None if it is to no Python or JavaScript file."""
        return self.function(link) if is_file_link(link) and is_code(link) else None

    def function(self, link: str) -> CodeFile:
        """For a link that `is_code`, with or without file://."""
        file, name = _CODE.findall(link.strip())[0]
        return CodeFile(self.paths(file)[0], name or None)

    def content(self, path: Path) -> bytes:
        if re.fullmatch(r"\.env(\..*)?|.*\.env", path.name):
            raise Unsupported(f"{path.name} holds keys, and no key is copied.")
        with reading(self.name_of(path)):
            if path.exists() and not path.is_file():
                raise Unsupported(f"{self.name_of(path)} is not a file.")
            with path.open("rb") as file:
                return read_bytes(file, limits.CASE)

    def text(self, path: Path) -> str:
        """With its line ends as they are."""
        with reading(self.name_of(path)):
            return self.content(path).decode(ENCODING)

    def data(self, path: Path) -> Any:
        """A YAML, JSON or JSON-lines file."""
        if path not in self._data:
            name, text = self.name_of(path), self.text(path).replace("\r\n", "\n")
            self._lines[name] = lines = text.split("\n")
            with reading(name):
                if path.suffix == ".jsonl":
                    rows = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
                    found = [self._typed(parse_json(line, number), Place(name, number)) for number, line in rows]
                else:
                    found = self._typed((parse_json if path.suffix == ".json" else parse_yaml)(text), Place(name))
            self._data[path] = found
        return self._data[path]

    def yaml(self, text: str, place: Place) -> Any:
        try:
            return self._typed(parse_yaml(text), place)
        except EvalsError as error:
            raise Unsupported(error.message) from None

    def _typed(self, value: Any, place: Place) -> Any:
        """By YAML 1.2, in which `007` and `1.10` are the numbers 7 and 1.1."""
        if isinstance(value, dict):
            found = Section(Place(place.file, line_of(value) or place.line, place.keys))
            for key, item in value.items():
                found.places[key] = Place(
                    place.file, line_of(value, key) or place.line, f"{place.keys}.{key}".lstrip(".")
                )
                found[key] = self._typed(item, found.places[key])
            return found
        if isinstance(value, list):
            return [self._typed(item, _item(place, index)) for index, item in enumerate(value)]
        if not isinstance(value, Plain):
            return values.number(float(value)) if type(value) is int and 2**53 < abs(value) < 10**99 else value
        if _NUMBER.fullmatch(value) and len(value) < 100:
            return values.number(float(value))
        if re.fullmatch(r"0x[0-9a-fA-F]{1,13}|0o[0-7]{1,17}", value):
            return int(value, 0)
        if _DATE.fullmatch(value) and re.search(r"\b(vars|value)\b", place.keys):
            self.remarks.change(
                place, "A date without quotes stays as written. promptfoo makes a JavaScript Date of it."
            )
        return value.lower() == "true" if re.fullmatch(r"[Tt]rue|TRUE|[Ff]alse|FALSE", value) else str(value)

    def with_refs(self, root: Any) -> Any:
        """With what each `$ref` stands for. One that leads nowhere is left, as it may be a JSON Schema's own."""

        def resolved(value: Any, top: Any, depth: int) -> Any:
            self._values += 1
            if depth > limits.DEPTH or self._values > MOST_VALUES:
                message = f"With its `$ref`s written out, the suite is endless, or has over {MOST_VALUES:,} values."
                raise EvalsError("limit_exceeded", message, "Write out those that lead back to themselves.")
            if isinstance(value, list):
                return [resolved(item, top, depth + 1) for item in value]
            if not isinstance(value, Section):
                return value
            found = Section(value.place, value)
            found.update({key: resolved(item, top, depth + 1) for key, item in value.items()})
            if isinstance(link := value.get("$ref"), str) and "://" not in link.removeprefix(FILE):
                file, _, pointer = link.partition("#")
                document = self.data(self.path(file)) if file else top
                if (file or pointer) and (target := _pointed(document, pointer)) is not None:
                    target = resolved(target, document, depth + 1)
                    del found["$ref"]
                    return target | found if found and isinstance(target, Section) else target
            return found

        return resolved(root, root, 0)

    def loaded(self, value: Any) -> Any:
        """With the content of each file that it links to, apart from code and variables."""
        if isinstance(value, Section):
            return value | {key: self.loaded(item) for key, item in value.items() if key != "vars"}
        if isinstance(value, list):
            return list(map(self.loaded, value))
        if not is_file_link(value) or is_code(value):
            return value
        found = [self.data(path) if path.suffix in DATA else self.text(path) for path in self.paths(value)]
        if self.path(value).is_file():
            return found[0]
        return [item for one in found for item in values.listed(one)]

    def items(self, section: Section, key: str) -> Iterator[tuple[Any, Place]]:
        """Each item of a list, or the one value, with its place."""
        value, place = section.get(key), section.at(key)
        if not isinstance(value, list):
            yield from () if value is None else [(value, place)]
            return
        lines, start = self._lines.get(place.file, []), (place.line or 1) - 1
        for index, item in enumerate(value):
            if isinstance(item, str) and place.line:  # only mappings know their lines
                opening = item.partition("\n")[0][:30]
                start = next((n for n in range(start, min(start + 200, len(lines))) if opening in lines[n]), start)
            yield (
                item,
                getattr(item, "place", None) or _item(Place(place.file, place.line and start + 1, place.keys), index),
            )

    def getenv(self, name: str) -> Any:
        """For `{{ env.NAME }}` in a text that is written out."""
        value = self.env[name] if name in self.env else self.keys.setting(name)
        if is_secret(name, value):
            raise Unsupported(f"It reads {{{{ env.{name} }}}}, which may be a key, and no key is copied.")
        if name in self.env and not nunjucks.has_tags(values.to_text(value)):
            return value
        value = self.keys.setting(name)
        state = "the value that it has now" if value else "unset, as it is now"
        self.remarks.change(None, f"{{{{ env.{name} }}}} is written out as {state}. A run does not read it again.")
        return value or values.UNDEFINED

    def filled(self, text: str) -> str:
        """A setting, in which only `env` is known."""
        return nunjucks.render(text, {}, self.getenv)

    def pass_over(self, section: Section, known: Collection[str], whose: str) -> None:
        """Says of each other key that it is not carried over."""
        for key in (key for key in section if key not in known):
            close = near(key, known, 1)
            hint = f" Is `{close[0]}` meant?" if len(close) == 1 < len(known) else ""
            self.remarks.change(section.at(key), f"`{key}` of {whose} is not carried over.{hint}")


def _item(place: Place, index: int) -> Place:
    return Place(place.file, place.line, f"{place.keys}[{index}]")


def _pointed(document: Any, pointer: str) -> Any:
    for step in filter(None, pointer.split("/")):
        if isinstance(document, list) and step.isdecimal() and int(step) < len(document):
            document = document[int(step)]
        else:
            document = document.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(document, dict) else None
    return document
