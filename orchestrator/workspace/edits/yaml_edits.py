"""Adds and removes entries by splicing a YAML file's text, so that every other character stays."""

import re
import textwrap
from typing import Any

import yaml

from evalsweep.orchestrator.conversion import Plain, native
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.workspace.formats.parsing import parse_yaml

Kind = type[dict[str, Any]] | type[list[Any]]


class Dumper(yaml.SafeDumper):
    """Writes YAML that our own reader gives back unchanged."""

    def ignore_aliases(self, data: Any) -> bool:
        return True

    def represent_text(self, text: str) -> yaml.ScalarNode:
        """Quotes what our reader would take for a number, and escapes the line breaks that YAML would fold."""
        is_typed = not isinstance(native(Plain(text)), str) or re.fullmatch(r"-?\.[0-9]+", text)
        style = '"' if is_typed or not text.isprintable() else None
        return self.represent_scalar("tag:yaml.org,2002:str", str(text), style)


Dumper.add_multi_representer(str, Dumper.represent_text)
Dumper.add_representer(str, Dumper.represent_text)


def dump(value: Any, flow: bool = False) -> str:
    return yaml.dump(value, Dumper=Dumper, sort_keys=False, allow_unicode=True, default_flow_style=flow, width=10**6)


def add(text: str, section: str | None, entry: dict[str, Any] | list[Any]) -> str:
    """Appends a mapping's keys or a list's items to a top-level `section`, or to the top level."""
    text = text if text.endswith("\n") or not text else text + "\n"
    key, node = _section(text, section)
    if node is None and section is not None:
        return add(text, None, {section: entry})
    if node is None:
        edited = text + dump(entry)
    elif isinstance(node, yaml.CollectionNode) and node.flow_style and (node.value or key is None):
        at = _end(_entries(node)[-1][1]) if node.value else node.start_mark.index + 1
        edited = text[:at] + ", " * bool(node.value) + dump(entry, flow=True).strip()[1:-1] + text[at:]
    elif isinstance(node, yaml.CollectionNode) and node.value:
        at = _next_line(text, _end(node))
        line = text[_line_start(text, _entry_start(text, node, 0)) :]
        edited = text[:at] + textwrap.indent(dump(entry), " " * (len(line) - len(line.lstrip(" ")))) + text[at:]
    else:  # `models:` or `models: {}`
        at = _next_line(text, _end(node))
        head = text[: node.start_mark.index].rstrip(" ") + text[_end(node) : at]
        edited = head + textwrap.indent(dump(entry), "  ") + text[at:]
    before, added = _data(text, section) or type(entry)(), parse_yaml(dump(entry))
    if not isinstance(before, type(entry)):
        raise _too_unusual()
    return _verified(edited, section, before | added if isinstance(entry, dict) else before + added)


def remove(text: str, section: str | None, kind: Kind, *positions: int) -> str:
    """Takes out the entries at `positions`. Comments on lines of their own around them stay."""
    node, edited, remaining = _collection(text, section, kind), text, _data(text, section)
    entries, keys = _entries(node), list(remaining) if isinstance(remaining, dict) else range(len(remaining))
    for position in sorted(positions, reverse=True):
        start, end = _entry_start(text, node, position), _end(entries[position][1])
        if not node.flow_style:
            start, end = _line_start(text, start), _next_line(text, end)
        elif comma := re.compile(r"\s*,[ \t]*").match(edited, end):
            end = comma.end()
        elif position:
            start = _end(entries[position - 1][1])
        edited = edited[:start] + edited[end:]
        del remaining[keys[position]]
    return _verified(edited, section, remaining)


def replace(text: str, section: str | None, position: int, entry: dict[str, Any] | list[Any]) -> str:
    """Puts `entry` in the place of another, below the comments that were inside that one."""
    node = _collection(text, section, dict if isinstance(entry, dict) else list)
    start, end = _entry_start(text, node, position), _end(_entries(node)[position][1])
    if node.flow_style:
        written = dump(entry, flow=True).strip()[1:-1]
    else:
        start, end = _line_start(text, start), _next_line(text, end)
        indent = re.compile(" *").match(text, start)[0]  # type: ignore[index]
        written = textwrap.indent("".join(_comments(text, start, end)) + dump(entry), indent)
    wanted, new = _data(text, section), parse_yaml(dump(entry))
    wanted = wanted | new if isinstance(entry, dict) else [*wanted[:position], *new, *wanted[position + 1 :]]
    return _verified(text[:start] + written + text[end:], section, wanted)


def _comments(text: str, start: int, end: int) -> list[str]:
    between, at = [], start
    for token in yaml.scan(text, yaml.SafeLoader):
        if start <= token.start_mark.index < end:
            between.append(text[at : token.start_mark.index])
            at = max(at, token.end_mark.index)
    return [f"{comment}\n" for gap in (*between, text[at:end]) for comment in re.findall("#.*", gap)]


def _collection(text: str, section: str | None, kind: Kind) -> yaml.CollectionNode:
    """`kind` tells a list from its one item written without brackets, whose keys are not entries."""
    (_, node), data = _section(text, section), _data(text, section)
    if not (isinstance(node, yaml.CollectionNode) and isinstance(data, kind)) or len(node.value) != len(data):
        raise _too_unusual()
    return node


def _section(text: str, section: str | None) -> tuple[yaml.Node | None, yaml.Node | None]:
    try:
        root = yaml.compose(text, yaml.SafeLoader)
    except yaml.YAMLError:  # this loader, whose marks count characters, is stricter than the one that reads
        raise _too_unusual() from None
    if isinstance(root, yaml.ScalarNode):  # only `---` and comments
        return None, None
    if section is None or root is None:
        return None, root
    return next(((key, node) for key, node in root.value if key.value == section), (None, None))


def _entries(node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
    return list(node.value) if isinstance(node, yaml.MappingNode) else [(item, item) for item in node.value]


def _entry_start(text: str, node: yaml.CollectionNode, position: int) -> int:
    if isinstance(node, yaml.MappingNode):
        return int(node.value[position][0].start_mark.index)
    start: int = node.value[position].start_mark.index
    if node.flow_style:
        return start
    while start and not text[_line_start(text, start) : start].lstrip(" ").startswith("-"):
        start = max(0, _line_start(text, start) - 1)
    return text.find("-", _line_start(text, start))


def _end(node: yaml.Node) -> int:
    """Where the node's own text ends. A block's mark lies past the comments that follow it."""
    if isinstance(node, yaml.CollectionNode) and not node.flow_style:
        return _end(_entries(node)[-1][1])
    return int(node.end_mark.index)


def _line_start(text: str, index: int) -> int:
    return text.rfind("\n", 0, index) + 1


def _next_line(text: str, index: int) -> int:
    return text.find("\n", index - 1) + 1 or len(text)


def _data(text: str, section: str | None) -> Any:
    data = parse_yaml(text)
    return data if section is None or data is None else data.get(section)


def _verified(edited: str, section: str | None, wanted: Any) -> str:
    try:
        if (_data(edited, section) or None) == (wanted or None):
            return edited
    except EvalsError:
        pass
    raise _too_unusual()


def _too_unusual() -> EvalsError:
    message = "The file's layout, such as an anchor or an item outside a list, can't be edited safely."
    return EvalsError("cannot_edit", message, "Nothing was changed. Make this change in an editor.")
