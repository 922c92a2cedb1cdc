"""One HTML file that needs nothing else, and whose policy lets it load and run nothing else."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.reports import chart, page_data, wording
from evalsweep.orchestrator.reports.findings import Findings
from evalsweep.orchestrator.reports.report import Report
from evalsweep.orchestrator.reports.variables import Parts

ASSETS = Path(__file__).with_name("assets")
MOST_SLICES = 50


def render(report: Report) -> Iterator[str]:
    style = _asset("page.css")
    script = '"use strict";\n' + "".join(map(_asset, ("diff.js", "views.js", "table.js")))
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:;"
        " base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True, finalize=_printable
    )
    environment.filters |= {"label": wording.label, "caveat": wording.caveat}
    return environment.from_string(_asset("page.html")).generate(
        report=report,
        title=wording.title(report),
        suites=[(suite, Findings(suite)) for suite in report.suites],
        gates=wording.gates(report),
        words=wording,
        counts=wording.count_columns,
        slices=_slices,
        most_slices=MOST_SLICES,
        lay_out=chart.lay_out,
        data=partial(page_data.pieces, parts=Parts(sum(suite.plan.cases for suite in report.suites))),
        policy=policy,
        style=style,
        script=script,
    )


def _asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")


def _hash(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


def _printable(value: Any) -> Any:
    return escaping.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _slices(runs: list[RunSummary], field: str) -> list[str]:
    """The names of the scorers or tags, those with the most cases first."""
    sizes: Counter[str] = Counter()
    for run in runs:
        sizes.update({name: part.cases for name, part in getattr(run, field).items()})
    return [name for name, _ in sizes.most_common()]
