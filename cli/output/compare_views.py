"""How comparisons and rankings are printed: cut to size as JSON, and laid out for a terminal."""

from itertools import islice
from typing import Any

MOST_BYTES = 1140  # leaves room for the envelope in 1,200
VERDICTS = {"better": "B is better than A", "worse": "B is worse than A", "inconclusive": "Inconclusive"}


def printed(comparison: Any, whole: bool = False) -> dict[str, Any]:
    """A comparison's fields. Unless `whole`, its lists are cut to fit, and `omitted` counts the rest."""
    import msgspec

    data: dict[str, Any] = {}
    for name, value in msgspec.to_builtins(comparison).items():
        if name in ("cases_needed", "note"):  # null says that no difference can be detected
            data.setdefault("detectable", None)
        data[name] = value
    if whole:
        return data | {"differences": data.get("differences", {})}
    lists = [name for name in ("by_scorer", "by_tag", "flaky_cases") if data.get(name)]
    for most in range(12, -1, -1):
        brief = data | {name: _first(data[name], most) for name in lists}
        if omitted := {name: len(data[name]) - most for name in lists if len(data[name]) > most}:
            brief["omitted"] = omitted
        if len(msgspec.json.encode(brief)) <= MOST_BYTES:
            return brief
    if "cases_needed" in brief and "judge" not in brief:  # then the note only spells out two other fields
        del brief["note"]
    return brief


def _first(items: Any, most: int) -> Any:
    return dict(islice(items.items(), most)) if isinstance(items, dict) else items[:most]


def _latency(row: Any) -> dict[str, Any]:
    return {f"{name}_ms": value for name, value in (row.get("latency_ms") or {}).items()}


def _repeats(row: Any) -> dict[str, str]:
    """Under names such as pass^4, as the runs may differ in their repeats."""
    from evalsweep.orchestrator.reports.metric_tables import figure

    shares = {f"pass@{row.get('k')}": row.get("pass_at_k"), f"pass^{row.get('k')}": row.get("pass_all_k")}
    return {name: figure(name, share) for name, share in shares.items() if share is not None}


def _repeat_columns(rows: Any) -> list[str]:
    return [*dict.fromkeys(name for row in rows for name in _repeats(row)), "flaky"]


def _measure(data: Any) -> list[str]:
    """The columns of what the runs were compared on."""
    return ["score", "ci"] if data.get("metric", "score") == "score" else [data["metric"], "interval", "score"]


def _metric(row: Any) -> dict[str, str]:
    from evalsweep.orchestrator.reports.metric_tables import figure, interval

    found = {}
    for name, one in row.get("metrics", {}).items():
        found = {name: figure(name, one["value"]), "interval": interval(name, one["ci"])}
    return {} if "score" in found else found


def signed(*figures: float) -> str:
    """A change, or the two ends of its interval."""
    return " to ".join(f"{one:+,.0f}" if abs(one) >= 100 else f"{one:+.3g}" for one in figures)


def change(outcome: Any) -> str:
    return f"{signed(outcome['delta'])} (95% interval {signed(*outcome['ci'])})"


def which_cases(data: Any) -> None:
    from evalsweep.cli.output import terminal
    from evalsweep.orchestrator.analysis.pairing import listed_reasons

    terminal.split_notes([data])
    if data["left_out"]:
        terminal.say(f"Left out: {listed_reasons(data['left_out'])}", "yellow")


def verdict(data: Any) -> None:
    from evalsweep.cli.output import terminal
    from evalsweep.orchestrator.analysis.rounding import ALPHA, beside, counted

    figures = f"{change(data)}, p = {beside(data['p_value'], ALPHA, 2)}"
    on = f" on {data['metric']}" if "metric" in data else ""
    terminal.say(f"{VERDICTS[data['verdict']]}{on}: {figures}", f"bold {terminal.COLOURS.get(data['verdict'], '')}")
    terminal.say(f"{counted(data['cases'], 'case')}: {data['improved']:,} improved, {data['regressed']:,} regressed")
    if "note" in data:
        terminal.say(data["note"])


def optimization(data: Any) -> None:
    from evalsweep.cli.output import terminal

    if "verdict" not in data:
        terminal.show(data)
        return
    if data["content"]:
        terminal.say(f"{data['content'].rstrip()}\n")
    headline = data["verdict"].capitalize()
    if data["ci"]:
        headline += f": {change(data)} on {data['cases']:,} test cases"
    terminal.say(headline, f"bold {terminal.COLOURS.get(data['verdict'], '')}")
    for name in ("score", "dev_score", "cost_per_call_usd", "tokens_per_call"):
        if figure := data.get(name):
            before, after = (terminal.formatted(name.removeprefix("dev_"), figure[at]) for at in ("before", "after"))
            terminal.say(f"{name.removesuffix('_usd').replace('_', ' ').capitalize()}: {before}, now {after}")
    cost = terminal.formatted("cost_usd", data["cost_usd"])
    terminal.say(f"Proposals: {data['proposals']}. Calls: {data['calls']:,}. Cost: {cost}.")
    outcome = f"Written as version {data['version']}." if data["written"] else "No version was written."
    terminal.say(f"{outcome} {data['note']}".strip())


def comparison(data: Any) -> None:
    from evalsweep.cli.output import terminal

    if "verdict" not in data:
        return terminal.show(data)
    verdict(data)
    if "judge" in data:
        cost = terminal.formatted("cost_usd", data["judge_cost_usd"])
        terminal.say(f"Judged by {data['judge']}, cost {cost}; {data['inconsistent']:,} changed with the order")
    which_cases(data)
    terminal.say(f"Differs in: {', '.join(data['differs']) or 'nothing that was recorded'}\n")
    sides = [{"run": side.upper(), **data[side], **_latency(data[side]), **_metric(data[side])} for side in "ab"]
    terminal.table(
        sides, ("run", "id", "model", "prompt", "variant", *_measure(data), "status", "cost_usd", "p50_ms", "p95_ms")
    )
    terminal.steps_table(sides)
    if repeated := [_repeats(side) | side for side in sides if "k" in side]:
        terminal.say("")
        terminal.table(repeated, ("run", *_repeat_columns(repeated)))
    _details(data)
    return None


def _details(data: Any) -> None:
    from evalsweep.cli.output import terminal

    if data.get("flaky_cases"):
        terminal.say(f"Flaky: {', '.join(data['flaky_cases'])}")
    for field, label in (("by_scorer", "scorer"), ("by_tag", "tag"), ("differences", "setting")):
        if data.get(field):
            terminal.say("")
            terminal.table([{label: name, **row} for name, row in data[field].items()])
    if "omitted" in data:
        terminal.say(f"Add --all for {sum(data['omitted'].values()):,} more.", "dim")
    if data.get("regressions"):
        terminal.say("\nRegressions", "bold")
        rows = [row | _endings(row) for row in data["regressions"]]
        terminal.table(rows, ("case", "output_a", "output_b", "expected", "reason"))
    elif data["regressed"]:
        terminal.say("Add --cases to see the regressions.", "dim")


def _endings(regression: Any) -> dict[str, Any]:
    """Its outputs, each after how its trial ended if that took several steps."""
    from evalsweep.orchestrator.analysis.transcript import ending

    ends = {side: ending(regression.get(f"steps_{side}"), regression.get(f"stop_reason_{side}")) for side in "ab"}
    return {f"output_{side}": f"({end}) {regression[f'output_{side}']}" for side, end in ends.items() if end}


def name_of(run: Any) -> str:
    from evalsweep.orchestrator.records import variants

    return variants.after(f"{run['model']} with {run['prompt']}", run.get("variant", {}))


def ranking(data: Any) -> None:
    from evalsweep.cli.output import terminal
    from evalsweep.orchestrator.analysis.rounding import ALPHA, beside, counted

    rows = []
    for row in data["ranking"]:
        standing = "best" if row["id"] == data["best"] else "tied" if row["tied_with_best"] else "worse"
        shown = {"p_holm": row["p_holm"] and beside(row["p_holm"], ALPHA, 2), **_latency(row), **_repeats(row)}
        rows.append(row | shown | _metric(row) | {"verdict": standing})
    shared = [name for name in ("model", "prompt") if len(rows) > 1 and len({row[name] for row in rows}) == 1]
    first = ["rank", "model", "prompt", "variant", *_measure(data), "verdict", "cost_usd"]
    columns = dict.fromkeys([*first, *_repeat_columns(rows)])
    terminal.table(rows, [name for name in (*columns, "p_holm", "id", "p50_ms", "p95_ms") if name not in shared])
    terminal.steps_table(rows)
    facts = [f"{counted(data['cases'], 'case')} in common", *(f"{name} {rows[0][name]}" for name in shared)]
    terminal.say("\n" + ", ".join(facts))
    if sum(row["tied_with_best"] for row in rows) > 1 and data["cheapest"]:
        cheapest = next(row for row in rows if row["cheapest"])
        terminal.say(f"Cheapest of the best: {name_of(cheapest)}")
    which_cases(data)
    for run in data["not_ranked"]:
        terminal.say(f"Not ranked: {name_of(run)} ({run['reason']})", "dim")
