"""The report and the viewer's pages: HTML that needs nothing else, and whose policy lets it run nothing else."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.reports import chart, metric_tables, page_data, wording
from evalsweep.orchestrator.reports.report import Report
from evalsweep.orchestrator.reports.run_set import Column, RunSet, run_sets

ASSETS = Path(__file__).with_name("assets")
BASE = ("base.css", "dom.js", "address.js")
CASES = (
    "overview.css",
    "cases.css",
    "diff.js",
    "filters.js",
    "trials.js",
    "rows.js",
    "details.js",
    "drawing.js",
    "table.js",
)
MOST_SLICES = 50


def render(report: Report) -> Iterator[str]:
    data = partial(page_data.pieces, views=page_data.CaseViews.for_file(report))
    assets = [ASSETS / name for name in (*BASE, *CASES, "embedded.js")]
    return document(ASSETS / "report.html", assets, reports=[report], sets=run_sets([report]), data=data)


def document(template: Path, assets: Sequence[Path], allowed: str = "", **context: Any) -> Iterator[str]:
    """A page with these styles and scripts inside it. `allowed` adds to its policy."""
    style, script = (
        "".join(path.read_text(encoding="utf-8") for path in assets if path.suffix == kind) for kind in (".css", ".js")
    )
    script = f'"use strict";\n{script}'
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:;{allowed}"
        " base-uri 'none'; form-action 'none'; require-trusted-types-for 'script'"
    )
    found = _environment(template.parent).get_template(template.name)
    return found.generate(policy=policy, style=style, script=script, **context)


@cache
def _environment(folder: Path) -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader([folder, ASSETS]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        finalize=_printable,
    )
    environment.filters["prompt_label"] = wording.prompt_label
    environment.globals |= {
        "words": wording,
        "tables": metric_tables,
        "gates_of": _gates,
        "slices": _slices,
        "most_slices": MOST_SLICES,
        "lay_out": chart.lay_out,
    }
    return environment


def _hash(content: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"


def _printable(value: Any) -> Any:
    return escaping.printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _gates(runs: RunSet) -> list[wording.GateLine]:
    lines = (line for suite in runs.suites for line in wording.gates(suite.report) if line.run.id in runs.by_id)
    return sorted(lines, key=lambda line: wording.OUTCOMES.index(line.outcome))


def _slices(columns: Iterable[Column], field: str) -> list[str]:
    """The names of the scorers or tags, those with the most cases first."""
    sizes: Counter[str] = Counter()
    for column in columns:
        sizes.update({name: part.cases for name, part in getattr(column.run, field).items()})
    return [name for name, _ in sizes.most_common()]
