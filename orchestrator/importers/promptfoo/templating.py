"""Turns a Nunjucks template into one of ours that gives the same text. Each rewriting is tried on every test."""

import re
from collections.abc import Sequence

from jinja2 import nodes

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.importers.draft import slug, unused
from evalsweep.orchestrator.importers.promptfoo import nunjucks
from evalsweep.orchestrator.importers.promptfoo.suite import SuiteFiles
from evalsweep.orchestrator.importers.promptfoo.tests import MARK, OURS, SuiteTest, column_of, mark
from evalsweep.orchestrator.importers.remarks import Place, Unsupported
from evalsweep.orchestrator.records.cases import Case
from evalsweep.providers.records import Json

_TAG = re.compile(r"(\{\{-?\s*|\{%-?\s*(?:if|elif|for\s.+?\sin)\s+)(.+?)(\s*-?[}%]\})", re.DOTALL)
_SPELLINGS = {"===": "==", "!==": "!=", "elseif": "elif", "null": "none", ".length": " | length"}
_SPELLINGS |= {".toUpperCase": ".upper", ".toLowerCase": ".lower", ".trim": ".strip", ".startsWith": ".startswith"}
# For each kind of tag: a small template that shows what an expression does there, and ways to write the expression.
_PRINT = "{{ @ }}", ("@", "@ | default('')", "@ | join(',')", "@ | default([]) | join(',')")
_IF = "{% if @ %}1{% endif %}", ("@", "@ | default(false)", "@ is defined and @ not in (none, '', 0)")
_FOR = "{% for _ in @ %}1{% endfor %}", ("@", "@ | default([], true)")


def as_template(text: str) -> str:
    """A template that gives this text, with each `mark` filled from its column."""
    literal = re.sub(r"\{[{%#]|\{(?=\ue000)|\r", lambda found: f"{{{{ {found[0]!r} }}}}", text)
    return MARK.sub(r"{{ \1 }}", literal) + "\n" * text.endswith("\n")  # a template's last line break is dropped


def is_plain(source: str) -> bool:
    """Whether its only tags are such as `{{ name }}`."""
    return not nunjucks.has_tags(nunjucks.PLACEHOLDER.sub("", source))


def with_marks(source: str, test: SuiteTest, suite: SuiteFiles, further: Json | None = None) -> str:
    """Filled in, apart from the variables that a scorer of ours would fill in the same way."""
    kept = {
        name: mark(column_of(name))
        for name, value in (test.vars.items() if is_plain(source) else ())
        if type(value) is int or (isinstance(value, str) and value.strip()[:1] not in "[" and not MARK.search(value))
    }
    return nunjucks.render(source, test.vars | kept | (further or {}), suite.getenv)


def is_left_unfilled(source: str) -> bool:
    """promptfoo sends a text as it is if a tag in it is not closed on its own line."""
    is_open = re.search(r"(?m)\{%[^%\n]*$|\{\{[^}\n]*$|\{#[^#\n]*$", source)
    return bool(is_open) and not re.search(r"\{%\s*endraw\s*%\}", source)


def case_of(test: SuiteTest) -> Case:
    return Case(test.id, test.columns())


def filled(template: str, case: Case) -> str | None:
    try:
        return templates.render(template, case)
    except EvalsError:
        return None


def add_column(tests: Sequence[SuiteTest], stem: str, contents: Sequence[object], kind: str = "") -> str:
    """Gives each test a value that was worked out here, and returns the column's name."""
    if any(MARK.search(str(content)) or "\\ue000" in str(content) for content in contents):
        raise Unsupported("It uses a variable that a function gives, in a way that can't be brought over.")
    present, pairs = tests[0].extra if tests else {}, list(zip(tests, contents, strict=True))
    for name in () if kind else present:
        if all(repr(test.extra[name]) == repr(content) for test, content in pairs):
            return name
    taken = {name.partition("@")[0] for name in present}
    name = unused(OURS + (slug(stem, 24).replace("-", "_") or "value"), taken, "_")
    for test, content in pairs:
        test.extra[name + kind] = content
    return name


class Rewriter:
    """Rewrites templates for these tests. `scopes` holds the variables that promptfoo gives a template in each."""

    def __init__(self, suite: SuiteFiles, place: Place, tests: Sequence[SuiteTest], scopes: Sequence[Json]) -> None:
        self.suite, self.place, self.tests, self.scopes = suite, place, tests, scopes
        self.worked_out: list[str] = []  # the columns that it has put in
        self._earlier = set(tests[0].extra)

    def rewritten(self, source: str) -> str:
        """Its best try, which the caller must check as a whole."""
        tree = nunjucks.tree_of(source)
        own = {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"} | {"loop"}
        done: dict[str, str] = {}

        def tag(found: re.Match[str]) -> str:
            if found[1] and found[0] not in done:
                done[found[0]] = self._tag(found[0], own)
            return done.get(found[0], found[0])

        return nunjucks.TAG.sub(tag, source) + "\n" * source.endswith("\n")

    def _tag(self, tag: str, own: set[str]) -> str:
        if not (parts := _TAG.fullmatch(re.sub(r"^(\{%-?\s*)elseif", r"\1elif", tag))):
            return _in_jinja(tag)
        opening, expression, closing = parts.groups()
        names = nunjucks.names_in(f"{{{{ {expression} }}}}")
        probe, ways = _PRINT if opening.startswith("{{") else _FOR if re.match(r"\W*for", opening) else _IF
        ours = _in_jinja(expression)
        try:
            source = probe.replace("@", expression)
            wanted = [] if names & own else [nunjucks.render(source, scope, self.suite.getenv) for scope in self.scopes]
        except Unsupported:  # perhaps only in a branch that is not taken
            wanted = []
        if not wanted:
            return opening + ours + closing
        operand = ours if re.fullmatch(r"[\w.]+", ours) else f"({ours})"
        for way in (ours, *(way.replace("@", operand) for way in ways[1:])):
            if self._gives(probe.replace("@", way), wanted):
                return opening + way + closing
        if names == {"env"} and tag == f"{{{{ {expression} }}}}":
            return as_template(wanted[0])
        if probe == _FOR[0]:
            return opening + ours + closing
        self.worked_out.append(
            add_column(self.tests, expression, wanted if probe == _PRINT[0] else [*map(bool, wanted)])
        )
        return opening + self.worked_out[-1] + closing

    def _gives(self, template: str, wanted: list[str]) -> bool:
        return all(filled(template, case_of(test)) == text for test, text in zip(self.tests, wanted, strict=True))

    def undo(self) -> None:
        """Takes away the columns that were added since it was made."""
        for test in self.tests:
            test.extra = {name: value for name, value in test.extra.items() if name in self._earlier}


def _in_jinja(code: str) -> str:
    return nunjucks.respelled(code, r"[=!]==|\.?[A-Za-z_]\w*", lambda word: _SPELLINGS.get(word) or column_of(word))
