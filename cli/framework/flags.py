"""Flags that several commands share, and the reading of their values."""

import math
from collections.abc import Callable
from typing import Annotated, Any

from typer import BadParameter, Option


def text(description: str, metavar: str, *names: str, panel: str | None = None) -> Any:
    return Option(*names, help=description, metavar=metavar, rich_help_panel=panel)


def switch(name: str, description: str, panel: str | None = None) -> Any:
    return Option(name, help=description, rich_help_panel=panel)


def count(description: str, panel: str | None = None, least: int = 1, most: int = 10**9) -> Any:
    check = _within(lambda value: least <= value <= most, f"from {least} to {most:,}")
    return Option(help=description, metavar="N", rich_help_panel=panel, callback=check)


def positive(description: str, metavar: str, panel: str | None = None) -> Any:
    check = _within(lambda value: 0 < value < math.inf, "above 0")
    return Option(help=description, metavar=metavar, rich_help_panel=panel, callback=check)


def seconds(description: str, panel: str | None = None) -> Any:
    check = _within(lambda value: 0 <= value < math.inf, "0 or more")
    return Option(help=description, metavar="SECONDS", rich_help_panel=panel, callback=check)


def share(description: str, panel: str | None = None, metavar: str = "X") -> Any:
    check = _within(lambda value: 0 <= value <= 1, "from 0 to 1, such as 0.8")
    return Option(help=description, metavar=metavar, rich_help_panel=panel, callback=check)


def choice(description: str, choices: str, *names: str) -> Any:
    """`choices` has spaces between them."""

    def check(value: str | None) -> str | None:
        if value is not None and value not in choices.split():
            raise BadParameter(f"'{value}' is not one of {', '.join(choices.split())}.")
        return value

    def complete() -> list[str]:
        return choices.split()

    return Option(*names, help=description, metavar="|".join(choices.split()), callback=check, autocompletion=complete)


def _within(holds: Callable[[float], bool], bounds: str) -> Callable[[float | None], float | None]:
    def check(value: float | None) -> float | None:
        if value is not None and not holds(value):  # NaN fails every comparison
            raise BadParameter(f"{str(value).removesuffix('.0')[:30]} must be {bounds}.")
        return value

    return check


UseCaseName = Annotated[str | None, text("The use case; not needed if there is only one.", "NAME", "--use-case")]
RUN_NAMES = "An id, the start of one, `latest`, or MODEL/PROMPT for its newest run."
RunId = Annotated[str, text(RUN_NAMES, "RUN")]
SplitName = Annotated[str | None, text("Only the cases of this split, such as dev.", "NAME", "--split")]
SweepId = Annotated[str, text("A sweep's id, the start of one, or `latest`.", "SWEEP", "--id")]
ByMetric = Annotated[str | None, text("Go by this metric, such as macro_f1, not the score.", "NAME", "--metric")]
Variables = Annotated[list[str] | None, text("A variable: input=Hi, or photo@image=a.png.", "NAME=TEXT")]
Force = Annotated[bool, switch("--force", "Replace what is there, if it differs.")]
Yes = Annotated[bool, Option("--yes", "-y", help="Delete without asking.")]


def split(values: list[str] | None) -> list[str] | None:
    """For names that can't hold a comma."""
    return values and ([part.strip() for value in values for part in value.split(",") if part.strip()] or values)


def pairs(flag: str, given: list[str] | None, typed: bool = False) -> dict[str, Any]:
    """Reads KEY=VALUE flags. A `typed` value may be a number, a switch, or a YAML list or mapping."""
    from evalsweep.orchestrator.conversion import Plain
    from evalsweep.orchestrator.errors import usage
    from evalsweep.orchestrator.workspace.formats.parsing import parse_yaml

    found: dict[str, Any] = {}
    for pair in given or ():
        key, equals, value = pair.partition("=")
        if not (key and equals) or key in found:
            raise usage(f"{flag} got '{pair}'.", f"Write {flag} KEY=VALUE, once for each key.")
        found[key] = value if not typed else parse_yaml(value) if value.startswith(("[", "{")) else Plain(value)
    return found


def limits(flag: str, given: list[str] | None) -> Any:
    """Reads NAME=X flags into a mapping. `none` stays as it is."""
    from evalsweep.orchestrator.errors import usage

    if not given or given == ["none"]:
        return given[0] if given else None
    found = {}
    for pair in given:
        name, _, number = (part.strip() for part in pair.rpartition("="))
        try:
            if not name or name in found:
                raise ValueError
            found[name] = float(number)
        except ValueError:
            example = "macro_f1=0.8" if flag == "--at-least" else "latency_p95_ms=2000"
            raise usage(f"{flag} got '{pair}'.", f"Write it as in `{flag} {example}`, once for each metric.") from None
    return found


def given(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None and value not in ([], {})}


def file_or_text(file: str | None, content: str | None, text_flag: str = "--text") -> str:
    from evalsweep.orchestrator.errors import usage
    from evalsweep.orchestrator.workspace.formats.parsing import read_given

    if (file is None) == (content is None):
        raise usage(f"Give one of --file and {text_flag}.", f"Add `--file FILE`, `--file -` or `{text_flag} TEXT`.")
    return content or "" if file is None else read_given(file)


def moment(flag: str, value: str) -> str:
    """A date, a time, or an age such as 30d, spelt as the store spells times. No zone means UTC."""
    from datetime import UTC, datetime, timedelta

    from evalsweep.orchestrator.errors import usage
    from evalsweep.orchestrator.store.plan import timestamp

    units = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}
    try:
        if value[-1:] in units and value[:-1].isdecimal():
            return timestamp(datetime.now(UTC) - timedelta(**{units[value[-1]]: int(value[:-1])}))
        found = datetime.fromisoformat(value)
        return timestamp(found if found.tzinfo else found.replace(tzinfo=UTC))
    except (ValueError, OverflowError):
        raise usage(f"'{value}' is not a date.", f"Write {flag} 2026-12-01, or an age such as 30d.") from None
