"""Writes the files that a prompt includes into it. They are then part of its snapshot and of its identity."""

from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path

from jinja2 import Environment, nodes

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats import limits
from evalsweep.orchestrator.workspace.formats.parsing import read_text, reading

MOST, DEEPEST = 1000, 16  # includes in one template, and within each other
_SYNTAX = Environment()


class Includes:
    """Expands one template."""

    def __init__(self, use_case: UseCase) -> None:
        self.use_case, self._count, self._size = use_case, 0, 0

    def expanded(self, source: str, within: tuple[Path, ...] = ()) -> str:
        """`source` must be a valid template. One with no include is returned as it is."""
        if not within and ("include" not in source or not _SYNTAX.parse(source).find(nodes.Include)):
            return source
        text = "".join(self._pieces(source, within))
        if not within:
            return text + "\n"  # for the one that is dropped from the end of a template
        # `with` keeps what the file sets to itself, as an include does. A last `{` would run into that tag.
        return "{% with %}" + (text[:-1] + "{{ '{' }}" if text.endswith("{") else text) + "{% endwith %}"

    def _pieces(self, source: str, within: tuple[Path, ...]) -> Iterator[str]:
        tokens = iter(_SYNTAX.lex(source))  # it has already taken off the white space before a `{%-`
        for line, kind, text in tokens:
            if kind != "block_begin":
                yield text
                continue
            tag = [text]
            for _, inner_kind, inner in tokens:
                tag.append(inner)
                if inner_kind == "block_end":
                    break
            if tag[1 + len(list(takewhile(str.isspace, tag[1:])))] != "include":
                yield "".join(tag)
                continue
            try:
                yield self._included("".join(tag), within)
            except EvalsError as error:
                error.line = error.line if error.path else line
                raise

    def _included(self, tag: str, within: tuple[Path, ...]) -> str:
        (node,) = _SYNTAX.parse(tag).find_all(nodes.Include)
        if not (isinstance(node.template, nodes.Const) and isinstance(node.template.value, str) and node.with_context):
            advice = "Write {% include 'docs/a.txt' %}. To choose a file by case, use {% if %} or a NAME@file column."
            raise EvalsError("invalid_template", "An include must name one file, in quotes.", advice)
        try:
            path = self.use_case.file(node.template.value)
        except EvalsError as error:
            if node.ignore_missing and error.code == "file_not_found":
                return "{# missing #}"
            raise
        name = self.use_case.workspace.name_of(path)
        if path in within:
            raise EvalsError("invalid_template", f"{name} includes itself.", "Remove one of the includes.")
        with reading(name):
            text = read_text(path)
        self._count, self._size = self._count + 1, self._size + len(text)
        if self._count > MOST or self._size > limits.CASE or len(within) >= DEEPEST:
            message = f"The prompt includes over {MOST:,} files or {limits.CASE // 10**6} MB, or over {DEEPEST} deep."
            raise EvalsError(limits.CODE, message, "Include less.")
        with reading(name):
            templates.variables_in(text)
            return self.expanded(text, (*within, path))
