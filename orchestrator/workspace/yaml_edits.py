"""Adds and removes entries by splicing a YAML file's text, so that every other character stays."""

import re
import textwrap
from typing import Any

import yaml

from orchestrator.errors import EvalsError
from orchestrator.workspace.parsing import parse_yaml


def dump(value: Any, flow: bool = False) -> str:
    return yaml.safe_dump(value, sort_keys=False, allow_unicode=True, default_flow_style=flow, width=10**6)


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


def remove(text: str, section: str | None, position: int) -> str:
    """Takes out the entry at `position`. Comments on lines of their own around it stay."""
    _, node = _section(text, section)
    if not isinstance(node, yaml.CollectionNode):
        raise _too_unusual()
    entries = _entries(node)
    start, end = _entry_start(text, node, position), _end(entries[position][1])
    if not node.flow_style:
        start, end = _line_start(text, start), _next_line(text, end)
    elif comma := re.compile(r"\s*,[ \t]*").match(text, end):
        end = comma.end()
    elif position:
        start = _end(entries[position - 1][1])
    remaining = _data(text, section)
    del remaining[list(remaining)[position] if isinstance(remaining, dict) else position]
    return _verified(text[:start] + text[end:], section, remaining)


def _section(text: str, section: str | None) -> tuple[yaml.Node | None, yaml.Node | None]:
    root = yaml.compose(text, yaml.SafeLoader)
    if isinstance(root, yaml.ScalarNode):  # only `---` and comments
        return None, None
    if section is None or root is None:
        return None, root
    return next(((key, node) for key, node in root.value if key.value == section), (None, None))


def _entries(node: yaml.Node) -> list[tuple[yaml.Node, yaml.Node]]:
    return list(node.value) if isinstance(node, yaml.MappingNode) else [(item, item) for item in node.value]


def _entry_start(text: str, node: yaml.CollectionNode, position: int) -> int:
    start = _entries(node)[position][0].start_mark.index
    dashed = isinstance(node, yaml.SequenceNode) and not node.flow_style
    return text.rfind("-", 0, start) if dashed else start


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
    message = "The file's layout, such as an anchor, can't be edited safely. Nothing was changed."
    return EvalsError("cannot_edit", message, "Make this change in an editor.")
