"""Jinja's sandbox, with bounds on a template's time and on the size of what it builds.

Only loops, calls, filters and operators are checked, so plain `{{ variables }}` cost nothing extra."""

import re
import threading
from collections.abc import Callable, Iterable, Sequence
from functools import wraps
from hashlib import sha256
from time import thread_time
from typing import Any

from jinja2 import Undefined, nodes, pass_context
from jinja2.filters import make_attrgetter
from jinja2.runtime import Context
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.utils import Namespace
from jinja2.visitor import NodeTransformer

from evalsweep.orchestrator.templates.errors import MOST_CHARACTERS

SECONDS = 1.0  # of processor time, so that a busy machine fails no template
STRIKES, HURRIED_SECONDS = 3, 0.01
_MOST_BITS = 100_000
_ITEM = 32  # what one item of a list counts for, in characters
_LARGE = 1_000_000
# These take any value for text, and would spell a list, a mapping, a boolean or null as Python does.
_TEXT_FILTERS = re.compile(
    "capitalize|center|e|escape|forceescape|indent|lower|replace|safe|string|striptags|title|trim|truncate|upper|word.+"
)


class Runaway(Exception):
    """A template went past one of the bounds."""


class Overtime(Runaway):
    """A template ran for too long."""


class _Budget(threading.local):
    """The time and size that this thread's template may still use."""

    seconds = SECONDS
    deadline = 0.0  # set by the first step that is checked
    built = 0
    seed, draws = "", 0  # for `random`


_budget = _Budget()


def begin(overruns: int = 0, seed: str = "") -> None:
    """A template that ran out of time on several cases in a row is hurried, or it would take a second for each."""
    _budget.seconds = SECONDS if overruns < STRIKES else HURRIED_SECONDS
    _budget.deadline = _budget.built = _budget.draws = 0
    _budget.seed = seed


def _step(size: float = 0) -> None:
    """Comes before work that builds about `size` characters."""
    budget = _budget
    if size > _LARGE:
        budget.built += int(size)
        if size > MOST_CHARACTERS or budget.built > 8 * MOST_CHARACTERS:
            raise Runaway(f"builds more than {MOST_CHARACTERS:,} characters")
    if not budget.deadline:
        budget.deadline = thread_time() + budget.seconds
    elif thread_time() > budget.deadline:
        hurried = f", having run out of time on {STRIKES} cases in a row" * (budget.seconds < SECONDS)
        raise Overtime(f"runs for more than {budget.seconds:g} s{hurried}")


def _size(value: Any) -> int:
    """About how long it would be in print. A list that is held twice counts twice."""
    if isinstance(value, str | bytes):
        return len(value)
    if isinstance(value, dict):
        return _size([*value, *value.values()])
    if not isinstance(value, list | tuple):
        return value.bit_length() // 3 if isinstance(value, int) else 0
    total = _ITEM * len(value)
    for count, item in enumerate(value, 1):
        if (total := total + _size(item)) > MOST_CHARACTERS:
            break
        if not count % 1000:
            _step()
    return total


def joined(pieces: Iterable[str]) -> str:
    kept, size = [], 0
    for piece in pieces:
        if (size := size + len(piece)) > _LARGE:
            _step(size if size > MOST_CHARACTERS else 0)
        kept.append(piece)
    return "".join(kept)


def _widest(arguments: Iterable[Any]) -> int:
    return max((abs(one) if isinstance(one, int) else _size(one) for one in arguments), default=0)


def _formatted(text: Any, arguments: list[Any]) -> int:
    """`%` and `format` pad to a width that is in the text, or with `*` and nested braces in an argument."""
    if not isinstance(text, str):
        return 0
    fields = re.findall(r"%(?:\([^()]*\))?[-+ #\d.*]*|\{[^{}]*\{?", text)
    widths = (int(number[:12]) for field in fields for number in re.findall(r"[1-9][0-9]*", field))
    is_indirect = any("*" in field or field.endswith("{") for field in fields)
    flat = [item for one in arguments for item in (one if isinstance(one, tuple) else [one])]
    return sum(widths) + len(fields) * (_widest(flat) if is_indirect else max(map(_size, flat), default=0))


def _growth(name: str, subject: Any, arguments: list[Any]) -> int:
    """About the most that a filter or a method of text could add."""
    match name:
        case "center" | "ljust" | "rjust" | "zfill" | "to_bytes":
            return _widest(arguments)
        case "batch" | "slice":
            return _ITEM * _widest(arguments)
        case "round":
            return _widest(arguments) * (MOST_CHARACTERS // _MOST_BITS)
        case "indent" | "expandtabs":
            return (1 + str(subject).count("\n" if name == "indent" else "\t")) * _widest(arguments)
        case "tojson":
            return _size(subject) // _ITEM * _widest(arguments) + _widest(arguments)
        case "replace" if len(arguments) > 1:
            return str(subject).count(str(arguments[0])) * _size(arguments[1])
        case "wordwrap" | "translate":
            return _size(subject) * max((_size(one) for one in arguments), default=0) // _ITEM
        case "join":
            return _size(subject) + len(subject) * _size(arguments)
        case "list" | "sort" if isinstance(subject, str):
            return 8 * len(subject)
        case "format" | "format_map":
            return _formatted(subject, arguments)
    return 0


def _counted(result: Any) -> Any:
    if isinstance(result, str | list) and len(result) > _LARGE:
        _step(len(result))
    return result


def _bounded(name: str, function: Callable[..., Any], environment: "Sandbox") -> Callable[..., Any]:
    at = int(hasattr(function, "jinja_pass_arg"))  # such a filter is handed Jinja's context first
    takes_text = _TEXT_FILTERS.fullmatch(name)

    @wraps(function)
    def bounded(*given: Any, **named: Any) -> Any:
        subject, arguments = given[at], given[at + 1 :]
        if name == "join":
            if (key := named.pop("attribute", arguments[1] if arguments[1:] else None)) is not None:
                subject, arguments = map(make_attrgetter(environment, key), subject), arguments[:1]
            subject = subject if isinstance(subject, str) else list(subject)
            _step(_size(subject))
            subject = subject if isinstance(subject, str) else [*map(environment.printed, subject)]
        elif takes_text:
            subject = environment.printed(subject)
        if name in ("format", "replace"):
            arguments = environment.formattable(arguments)
        _step(_growth(name, subject, [*arguments, *named.values()]))
        return _counted(function(*given[:at], subject, *arguments, **named))

    return bounded


@pass_context  # which keeps Jinja from working it out once, when it compiles
def _checked(context: Context, value: Any) -> Any:
    _step(_size(value))
    return value


@pass_context
def _random(context: Context, items: Sequence[Any]) -> Any:
    """The same for a case in every run and on every machine, or two models would not be asked the same."""
    if not len(items):
        return context.environment.undefined("`random` was given an empty list")
    _budget.draws += 1
    return items[int.from_bytes(sha256(f"{_budget.draws} {_budget.seed}".encode()).digest()) % len(items)]


class _Guard(NodeTransformer):
    """Puts a check in each loop, and around each list, mapping and `~` that a template writes."""

    def visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = self.generic_visit(node)
        if isinstance(node, nodes.For):
            node.body.insert(0, nodes.ExprStmt(_filtered(nodes.Const(None), "_checked")))
        elif isinstance(node, nodes.Concat):
            return _filtered(nodes.List(node.nodes), "join")
        elif isinstance(node, nodes.List | nodes.Dict | nodes.Tuple) and getattr(node, "ctx", "load") == "load":
            return _filtered(node, "_checked")
        return node


def _filtered(node: nodes.Expr, name: str) -> nodes.Filter:
    return nodes.Filter(node, name, [], [], None, None)


class _Namespace(Namespace):
    """Jinja's `namespace()`, which prints nothing of what it holds."""

    def __repr__(self) -> str:  # the usual one prints its content, which may hold other namespaces many times
        return "<namespace>"


class Sandbox(ImmutableSandboxedEnvironment):
    """Runs a template that may come from anyone. `printed` gives the text of a value, wherever one is needed."""

    intercepted_binops = frozenset({"*", "**", "+", "%"})
    concat = staticmethod(lambda pieces: _counted(joined(pieces)))

    def __init__(self, printed: Callable[[Any], Any], undefined: type[Undefined]) -> None:
        super().__init__(undefined=undefined, finalize=printed)
        self.printed = printed
        self.filters["random"] = _random
        self.filters = {name: _bounded(name, one, self) for name, one in self.filters.items()} | {"_checked": _checked}
        self.globals["namespace"] = _Namespace
        del self.globals["lipsum"]

    def guarded(self, tree: nodes.Template) -> nodes.Template:
        _Guard().visit(tree).set_lineno(1).set_environment(self)
        return tree

    def formattable(self, values: Iterable[Any]) -> tuple[Any, ...]:
        """For `%` and `format`, which need numbers to stay numbers."""
        return tuple(self.printed(one) if one is None or isinstance(one, list | dict) else one for one in values)

    def getattr(self, obj: Any, attribute: str) -> Any:
        """`order.items` is the user's key, not the mapping's method."""
        return obj[attribute] if isinstance(obj, dict) and attribute in obj else super().getattr(obj, attribute)

    def call(self, context: Context, function: Any, /, *given: Any, **named: Any) -> Any:
        method = getattr(function, "__wrapped__", function) if callable(function) else None
        owner, growth = getattr(method, "__self__", None), _size([*given, *named.values()])
        if method is not None and isinstance(owner, str | bytes | int):
            if method.__name__ == "join" and given:
                given = (list(given[0]), *given[1:])
                growth = _growth("join", given[0], [owner])
            else:
                if method.__name__ == "format" and not re.search(r"\{\w*[.\[]", str(owner)):  # unless it looks inside
                    given, named = (
                        self.formattable(given),
                        dict(zip(named, self.formattable(named.values()), strict=True)),
                    )
                growth = _growth(method.__name__, owner, [*given, *named.values()])
        _step(growth if growth > MOST_CHARACTERS else 0)
        return _counted(super().call(context, function, *given, **named))

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        if isinstance(left, int) and isinstance(right, int):
            bits = (left.bit_length() - 1) * right if operator == "**" else left.bit_length() + right.bit_length()
            if bits > _MOST_BITS:
                raise Runaway("builds too large a number")
        elif operator == "*":
            repeated, times = (right, left) if isinstance(left, int) else (left, right)
            _step(_size(repeated) * times if isinstance(times, int) else 0)
        else:
            if operator == "%" and isinstance(left, str) and "%(" not in left:
                right = self.formattable(right if isinstance(right, tuple) else [right])
            _step(_formatted(left, [right]) if operator == "%" else _size(left) + _size(right))
        return super().call_binop(context, operator, left, right)
