"""A summary for a pull request or a job. It always fits in a GitHub comment, and says what it left out."""

import html
from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from evalsweep.orchestrator import escaping
from evalsweep.orchestrator.analysis.rounding import counted
from evalsweep.orchestrator.records.summaries import RunSummary
from evalsweep.orchestrator.reports import metric_tables, wording
from evalsweep.orchestrator.reports.findings import Findings
from evalsweep.orchestrator.reports.report import Report, Suite
from evalsweep.orchestrator.reports.wording import GateLine

# Bytes for each part, of which the metrics' come out of the scores'.
# With the heading they stay under the 65,536 characters of a comment.
GATE_ROOM, SCORE_ROOM, METRIC_ROOM, CASE_ROOM = 12_000, 30_000, 12_000, 18_000
MOST_RUNS, MOST_CASES = 30, 10  # for one use case
ICONS = {"passed": "✅", "failed": "❌", "undecided": "⏳"}


def render(report: Report) -> Iterator[str]:
    yield f"## Evals: {_text(wording.title(report))}\n\n"
    yield f"Sweep {_text(' · '.join([report.plan.id, *wording.facts(report)]), 400)}\n\n"
    for notice in wording.notices(report):
        yield f"> ⚠️ {_text(notice, 400)}\n\n"
    if gates := wording.gates(report):
        yield f"**{wording.gate_headline(gates)}**\n\n"
        yield from _within(GATE_ROOM, map(_gate, gates), len(gates), "gate")
        yield "\n"
    failing = {line.run.use_case for line in gates if line.outcome == "failed"}
    suites = sorted(report.suites, key=lambda suite: suite.plan.name not in failing)
    found = [Findings(suite) for suite in suites]
    metrics = [block for one in found for block in _metrics(one)]
    metrics = list(_within(METRIC_ROOM, metrics, len(metrics), "metrics table"))
    yield from _within(SCORE_ROOM - len("".join(metrics).encode()), map(_scores, found), len(found), "use case")
    yield from metrics
    flawed = [one for one in found if any(run.failed or run.errors for run in one.runs)]
    yield from _within(CASE_ROOM, map(_cases, flawed), len(flawed), "failure list")
    yield f"Every case: `evals report --sweep {report.plan.id} --output report.html`\n"


def _within(room: int, blocks: Iterable[str], total: int, noun: str) -> Iterator[str]:
    for shown, block in enumerate(blocks):
        if (room := room - len(block.encode())) < 0:
            yield f"\nLeft out for space: {counted(total - shown, noun)}.\n\n"
            return
        yield block


def _text(text: str, most: int = 80) -> str:
    return escaping.for_markdown(escaping.clipped(" ".join(text.split()), most))


def _quoted(text: str | None, most: int = 100) -> str:
    """GitHub makes no mention, issue link or emoji of what is in <code>, as it does even of escaped text."""
    return f"<code>{_text(text, most)}</code>" if text and text.strip() else ""


def _table(rows: list[list[str]], numbers: range = range(0)) -> str:
    rule = ["--:" if column in numbers else "---" for column in range(len(rows[0]))]
    return "".join(f"| {' | '.join(row)} |\n" for row in [rows[0], rule, *rows[1:]]) + "\n"


def _gate(line: GateLine) -> str:
    name = _text(f"{line.run.use_case} / {wording.label(line.run)}", 160)
    reason = f": {_text(line.reason, 600)}" if line.reason else ""
    return f"- {ICONS[line.outcome]} **{line.outcome}**, {name}, {wording.gated_score(line.run)}{reason}\n"


def _scores(found: Findings) -> str:
    suite, counts = found.suite, wording.count_columns(found.runs)
    standing = ["Standing"] * bool(found.standings)
    costs = ["Cost / 1,000", *["Simulated user, in all"] * bool(suite.plan.user)]
    always = [f"pass^{suite.report.plan.repeat}"] * (suite.report.plan.repeat > 1)
    rows = [["Model", "Prompt", "Score", "95% interval", *always, *map(str.capitalize, counts), *costs, *standing]]
    corrected = {run.id: wording.corrected(suite.report, run) for run in found.runs}
    rows[0] += ["Corrected"] * any(corrected.values())
    for run in found.runs[:MOST_RUNS]:
        figures = [
            wording.marked_score(run),
            wording.interval(run.ci),
            *[wording.score(run.pass_all_k)] * len(always),
            *(f"{getattr(run, n):,}" for n in counts.values()),
        ]
        expense = suite.expenses[run.id]
        figures += (_text(wording.money(usd)) for usd in (expense.usd_per_thousand, expense.user_usd)[: len(costs)])
        place = [found.standings[run.id]] if standing else []
        rows.append([_text(run.model), _text(wording.prompt_label(run), 300), *figures, *place])
        rows[-1] += [corrected[run.id]] * any(corrected.values())
    parts = [f"### {_text(suite.plan.name)}\n\n"] * (len(suite.report.suites) > 1)
    parts += [f"{_text(' '.join(found.sentences), 1000)}\n\n"] * bool(found.sentences)
    parts.append(_table(rows, range(4, 4 + len(always) + len(counts) + len(costs))))
    if len(found.runs) > MOST_RUNS:
        parts.append(f"Left out for space: {counted(len(found.runs) - MOST_RUNS, 'run')}.\n\n")
    return "".join(parts)


def _metrics(found: Findings) -> Iterator[str]:
    name, runs = found.suite.plan.name, found.runs[:MOST_RUNS]
    if rows := metric_tables.metric_rows({wording.label(run): msgspec.to_builtins(run) for run in runs}):
        rows = [list(map(str.capitalize, rows[0])), *([_text(cell, 200) for cell in row] for row in rows[1:])]
        yield f"**Metrics of {_text(name)}**\n\n{_table(rows)}"
    for run in (run for run in runs if run.confusion):
        rows = [[_text(cell, 40) for cell in row] for row in metric_tables.confusion_rows(run.confusion)]
        title = html.escape(escaping.clipped(f"{name} / {wording.label(run)}", 160))
        yield f"<details><summary>Confusion matrix of {title}</summary>\n\n{_table(rows)}</details>\n\n"


def _cases(found: Findings) -> str:
    """A few results from each run that has bad ones, with the runs that failed a gate first."""
    suite = found.suite
    runs = sorted((run for run in found.runs if run.failed or run.errors), key=lambda run: run.gate != "failed")
    each = max(1, MOST_CASES // len(runs))
    rows = [row for run in runs[:MOST_CASES] for row in islice(_bad_results(suite, run, found), each)]
    total = sum(run.failed + run.errors for run in runs)
    summary = f"{html.escape(escaping.clipped(suite.plan.name, 80))}: {len(rows)} of {total:,} failures and errors"
    table = _table([["Case", "Run", "Status", "Expected", "Output", "Reason"], *rows])
    return f"<details><summary>{summary}</summary>\n\n{table}</details>\n\n"


def _bad_results(suite: Suite, run: RunSummary, found: Findings) -> Iterator[list[str]]:
    """Those that scored better in the baseline come first."""
    for regressions in (True, False) if found.baseline_name else (False,):
        for case, (trials,) in suite.cases([run]):
            if found.regressed(run, case.id) != regressions:
                continue
            for result in (one for one in trials if one and one.status in ("fail", "error")):
                name = _quoted(wording.trial_name(case, result.repeat, len(trials)), 60)
                texts = map(_quoted, (case.expected, wording.answer(result), wording.reason(result)))
                status = ", ".join(filter(None, [result.status, "regressed" * regressions, wording.ending(result)]))
                yield [name, _text(wording.label(run)), status, *texts]
