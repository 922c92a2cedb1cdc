"""Fills a template as Nunjucks would, to learn what promptfoo sends. Jinja parses it, and its values are JavaScript's.

What is not known here is refused, never guessed."""

import math
import operator
import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import jinja2
from jinja2 import nodes

from evalsweep.orchestrator.importers.promptfoo import values
from evalsweep.orchestrator.importers.promptfoo.values import SPACE, UNDEFINED, is_true, printed, to_number, to_text
from evalsweep.orchestrator.importers.remarks import Unsupported
from evalsweep.orchestrator.templates import sandbox
from evalsweep.providers.records import Json

Getenv = Callable[[str], Any]
TAG = re.compile(r"\{%-?\s*raw\s*-?%\}.*?\{%-?\s*endraw\s*-?%\}|\{#.*?#\}|(\{\{.*?\}\}|\{%.*?%\})", re.DOTALL)
PLACEHOLDER = re.compile(r"\{\{\s*([A-Za-z_]\w*)\s*\}\}", re.ASCII)
DUMPED = re.compile(r"\{\{\s*(\w+)\s*\|\s*dump\s*(?:\|\s*safe\s*)?\}\}")
MOST_STEPS = 1_000_000
_STRING = r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_RETURN = "\ue00d"  # stands for a carriage return, which Jinja would turn into a line feed
# Jinja has no `===`. It becomes a comparison with a sum that no template would write, which `_compare` knows.
_STRICT = "__strict__"
_SPELLINGS = {"===": f"== {_STRICT} ~", "!==": f"!= {_STRICT} ~", "elseif": "elif", "null": "none"}
_PARSER = jinja2.Environment(keep_trailing_newline=True)
_ARITHMETIC: dict[str, Callable[[float, float], float]] = {
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "//": operator.floordiv,
    "%": math.fmod,
    "+": operator.add,
}
_ORDER = {"lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge}


def _text(value: Any) -> str:
    """What a filter of text is given. It takes false for nothing, and fails on a number or a list."""
    if value is None or value is UNDEFINED or value is False:
        return ""
    return "" + value  # type: ignore[no-any-return]


def _length(value: Any) -> Any:
    if isinstance(value, str):
        return len(value.encode("utf-16-le")) // 2
    return len(value) if isinstance(value, list | dict) else UNDEFINED if is_true(value) else 0


def _join(items: Any, between: str = "", key: str | None = None) -> str:
    return between.join(printed(_member(item, key) if key else item) for item in [] + items)  # noqa: RUF005


def _leading(pattern: str, value: Any, default: Any = UNDEFINED) -> Any:
    found = re.match(pattern, to_text(value).strip(SPACE), re.ASCII)
    return values.number(float(found[0])) if found else default


def _indent(value: Any, width: int = 4, first: bool = False) -> str:
    text, space = _text(value), " " * min(width or 4, 1000)
    return text and space * first + text.replace("\n", f"\n{space}")


def _truncate(value: Any, most: int = 255, mid_word: bool = False, end: str = "...") -> str:
    if len(text := _text(value)) <= most:
        return text
    space = text.rfind(" ", 0, most + 1)
    return text[: most if mid_word or space < 0 else space] + end


def _default(value: Any, default: Any = UNDEFINED, if_false: bool = False) -> Any:
    return default if value is UNDEFINED or (if_false and not is_true(value)) else value


def _load(text: str) -> Any:
    if (found := values.parsed(text)) is UNDEFINED:
        raise ValueError("`load` is given no JSON")
    return found


_FILTERS: dict[str, Callable[..., Any]] = {
    "abs": lambda value: values.number(abs(to_number(value))),
    "capitalize": lambda value: _text(value).capitalize(),
    "d": _default,
    "default": _default,
    "dump": lambda value, indent=None: value if value is UNDEFINED else values.stringified(value, indent),
    "first": lambda items: _member(items, 0),
    "float": lambda value, default=UNDEFINED: _leading(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", value, default),
    "indent": _indent,
    "int": lambda value, default=UNDEFINED: _leading(r"[-+]?\d+", value, default),
    "join": _join,
    "last": lambda items: _member(items, len(items) - 1),
    "length": _length,
    "load": _load,
    "lower": lambda value: _text(value).lower(),
    "replace": lambda value, old, new, most=-1: printed(value).replace(to_text(old), to_text(new), most),
    "reverse": lambda items: items[::-1],
    "round": lambda value, places=0: values.number(math.floor(to_number(value) * 10**places + 0.5) / 10**places),
    "safe": printed,
    "string": printed,
    "title": lambda value: " ".join(word.capitalize() for word in _text(value).split(" ")),
    "trim": lambda value: value.strip(SPACE),
    "truncate": _truncate,
    "upper": lambda value: _text(value).upper(),
    "urlencode": lambda value: quote(_text(value), safe="!*'()"),
}
_METHODS: dict[str, Callable[..., Any]] = {
    "endsWith": str.endswith,
    "includes": operator.contains,
    "join": lambda items, between=",": _join(items, between),
    "replace": lambda text, old, new: text.replace(old, new, 1),
    "slice": lambda items, start=0, end=None: items[start:end],
    "split": lambda text, between: text.split(between) if between else list(text),
    "startsWith": str.startswith,
    "substring": lambda text, start, end=None: text[max(start, 0) : end and max(end, 0)],
    "toLowerCase": str.lower,
    "toString": to_text,
    "toUpperCase": str.upper,
    "trim": lambda text: text.strip(SPACE),
}
_TESTS: dict[str, Callable[..., bool]] = {
    "defined": lambda value: value is not UNDEFINED,
    "undefined": lambda value: value is UNDEFINED,
    "none": lambda value: value is None,
    "string": lambda value: isinstance(value, str),
    "number": values.is_number,
    "mapping": lambda value: isinstance(value, dict),
    "iterable": lambda value: isinstance(value, str | list),
    "even": lambda value: to_number(value) % 2 == 0,
    "odd": lambda value: to_number(value) % 2 == 1,
}


def _member(owner: Any, key: Any) -> Any:
    if callable(owner):  # `env`
        return owner(to_text(key))
    if isinstance(owner, dict):
        return owner.get(to_text(key), UNDEFINED)
    if not isinstance(owner, str | list):
        return UNDEFINED
    if key == "length":
        return _length(owner)
    return owner[int(key)] if to_text(key).isdecimal() and int(key) < len(owner) else UNDEFINED


def respelled(code: str, pattern: str, spell: Callable[[str], str]) -> str:
    """A tag's code with what matches `pattern` outside its strings replaced."""
    return re.sub(f"{_STRING}|({pattern})", lambda found: spell(found[1]) if found[1] else found[0], code)


@lru_cache(maxsize=4096)
def tree_of(source: str) -> nodes.Template:
    def in_jinja(tag: re.Match[str]) -> str:
        return respelled(tag[0], r"[=!]==|(?<![.\w])(?:elseif|null)\b", _SPELLINGS.__getitem__) if tag[1] else tag[0]

    try:
        return _PARSER.parse(TAG.sub(in_jinja, source.replace("\r", _RETURN)))
    except (jinja2.TemplateSyntaxError, RecursionError) as error:
        raise Unsupported(f"Its template can't be read: {error}.") from None


def names_in(source: str) -> set[str]:
    return {name.name for name in tree_of(source).find_all(nodes.Name)}


def has_tags(text: str) -> bool:
    return bool(re.search(r"\{[{%#]", text))


def undumped(source: str) -> str:
    """Messages in JSON with each `{{ name | dump }}` as `"{{ name }}"`, which is the same if the value is a text."""
    quoted = DUMPED.sub(r'"{{ \1 }}"', source)
    return quoted if isinstance(values.parsed(quoted), list) else source


def render(source: str, variables: Json, getenv: Getenv) -> str:
    if not has_tags(source):
        return source
    try:
        return sandbox.joined(_Filling({"env": getenv} | variables).run(tree_of(source).body))
    except (TypeError, ValueError, AttributeError, ArithmeticError, RecursionError, sandbox.Runaway) as error:
        raise Unsupported(f"Its template fails on a test's values: {error}.") from None


def render_all(value: Any, variables: Json, getenv: Getenv) -> Any:
    """JSON data with each of its strings filled."""
    if isinstance(value, dict):
        return {key: render_all(item, variables, getenv) for key, item in value.items()}
    if isinstance(value, list):
        return [render_all(item, variables, getenv) for item in value]
    return render(value, variables, getenv) if isinstance(value, str) else value


def _known(kind: str, name: str, table: dict[str, Callable[..., Any]]) -> Callable[..., Any]:
    if name not in table:
        raise Unsupported(f"Its template uses the {kind} `{name}`, which can't be brought over.")
    return table[name]


class _Filling:
    """One run through a template's tree."""

    def __init__(self, names: Json) -> None:
        self.names, self.steps = names, 0
        sandbox.begin()

    def run(self, body: list[nodes.Node]) -> Iterator[str]:
        for node in body:
            match node:
                case nodes.Output():
                    yield from (printed(self.value(part)) for part in node.nodes)
                case nodes.If():
                    branch = next((one for one in (node, *node.elif_) if is_true(self.value(one.test))), None)
                    yield from self.run(branch.body if branch else node.else_)
                case nodes.For(test=None, recursive=False):
                    yield from self._loop(node)
                case nodes.Assign(target=nodes.Name(name=name)):
                    self.names[name] = self.value(node.node)
                case nodes.AssignBlock(target=nodes.Name(name=name), filter=None):
                    self.names[name] = sandbox.joined(self.run(node.body))
                case _:
                    raise Unsupported(f"Its template has a tag that can't be brought over ({type(node).__name__}).")

    def _loop(self, loop: nodes.For) -> Iterator[str]:
        source, targets = (
            self.value(loop.iter),
            [name.name for name in nodes.Output([loop.target]).find_all(nodes.Name)],
        )
        items: list[Any] = list(source) if isinstance(source, list | str) else []
        if isinstance(source, dict) and len(targets) > 1:
            items = list(map(list, source.items()))
        outer = dict(self.names)
        for index, item in enumerate(items):
            if (steps := self.steps + 1) > MOST_STEPS:
                raise sandbox.Runaway("it loops too often")
            self.steps, left = steps, len(items) - index
            counts = {"index": index + 1, "index0": index, "revindex": left, "revindex0": left - 1}
            self.names["loop"] = counts | {"first": index == 0, "last": left == 1, "length": len(items)}
            for position, name in enumerate(targets):
                self.names[name] = _member(item, position) if len(targets) > 1 else item
            yield from self.run(loop.body)
        # Unlike Jinja's, a `set` in a loop changes a name that was set before it.
        self.names = {name: outer[name] if name in (*targets, "loop") else self.names[name] for name in outer}
        yield from () if items else self.run(loop.else_)

    def value(self, node: nodes.Node) -> Any:
        match node:
            case nodes.TemplateData():
                return node.data.replace(_RETURN, "\r")
            case nodes.Const():
                return values.number(node.value) if isinstance(node.value, float) else node.value
            case nodes.Name():
                return self.names.get(node.name, UNDEFINED)
            case nodes.Getattr():
                return _member(self.value(node.node), node.attr)
            case nodes.Getitem():
                return _member(self.value(node.node), self.value(node.arg))
            case nodes.List():
                return [self.value(item) for item in node.items]
            case nodes.Dict():
                return {
                    getattr(pair.key, "name", "") or self.value(pair.key): self.value(pair.value) for pair in node.items
                }
            case nodes.And() | nodes.Or():
                left = self.value(node.left)
                return left if is_true(left) == isinstance(node, nodes.Or) else self.value(node.right)
            case nodes.Not():
                return not is_true(self.value(node.node))
            case nodes.Neg():
                return values.number(-to_number(self.value(node.node)))
            case nodes.CondExpr():
                chosen = node.expr1 if is_true(self.value(node.test)) else node.expr2
                return self.value(chosen) if chosen else ""
            case nodes.Concat():
                return sandbox.joined(to_text(self.value(part)) for part in node.nodes)
            case nodes.BinExpr() if node.operator in _ARITHMETIC:
                left, right = self.value(node.left), self.value(node.right)
                if node.operator == "+" and any(isinstance(one, str | list | dict) for one in (left, right)):
                    return sandbox.joined([to_text(left), to_text(right)])
                return values.number(_ARITHMETIC[node.operator](to_number(left), to_number(right)))
            case nodes.Compare(ops=[comparison]):
                return self._compare(self.value(node.expr), comparison)
            case nodes.Filter(kwargs=[]) | nodes.Test(kwargs=[]) | nodes.Call(kwargs=[]):
                return self._call(node)
        raise Unsupported(f"Its template has an expression that can't be brought over ({type(node).__name__}).")

    def _call(self, node: nodes.Filter | nodes.Test | nodes.Call) -> Any:
        given = [self.value(one) for one in node.args]
        if not isinstance(node, nodes.Call):
            kind, table = ("filter", _FILTERS) if isinstance(node, nodes.Filter) else ("test", _TESTS)
            assert node.node
            return _known(kind, node.name, table)(self.value(node.node), *given)
        if isinstance(node.node, nodes.Getattr):
            return _known("method", node.node.attr, _METHODS)(self.value(node.node.node), *given)
        return list(_known("function", getattr(node.node, "name", ""), {"range": range})(*given)[:MOST_STEPS])

    def _compare(self, left: Any, comparison: nodes.Operand) -> bool:
        kind, equal = comparison.op, values.is_alike
        match comparison.expr:
            case nodes.Concat(nodes=[nodes.Name(name=name), operand]) if name == _STRICT:
                right, equal = self.value(operand), values.is_same
            case other if any(name.name == _STRICT for name in other.find_all(nodes.Name)):
                raise Unsupported("Its template needs brackets around what follows `===`.")
            case other:
                right = self.value(other)
        if kind in ("eq", "ne"):
            return equal(left, right) == (kind == "eq")
        if kind in ("in", "notin"):
            is_in = (
                any(values.is_same(left, one) for one in right) if isinstance(right, list) else to_text(left) in right
            )
            return is_in == (kind == "in")
        are_texts = isinstance(left, str) and isinstance(right, str)
        return bool(_ORDER[kind](left, right) if are_texts else _ORDER[kind](to_number(left), to_number(right)))
