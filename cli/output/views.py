"""The fields of sweeps, runs and results, and how a terminal shows them."""

from typing import Any

RUN_FIELDS = (
    "id use_case model prompt variant"
    " status score ci passed failed errors unscored cached cost_usd judge_cost_usd pending"
    " known_cost_usd user_cost_usd max_steps_reached max_turns_reached tool_errors"
    " truncated unparsed abandoned_calls partial stopped_after split prompts_tried"
    " metrics k pass_all_k confusion"
    " gate gate_detail by_scorer by_tag model_ids sweep started_at note"
)
RESULT_FIELDS = (
    "run use_case model prompt variant case repeat status score output scores usage cost_usd latency_ms attempts cached"
    " error finish_reason reasoning tool_calls refusal ttft_ms model_id original_cost_usd steps stop_reason"
    " user_cost_usd original_user_cost_usd"
)
SWEEP_FIELDS = (
    "sweep status cost_usd known_cost_usd judge_cost_usd user_cost_usd abandoned_calls saved_calls saved_usd"
    " winner races damaged_lines runs note"
)
STREAM_FIELDS = f"type {SWEEP_FIELDS} {RUN_FIELDS} {RESULT_FIELDS}"
PREVIEW_FIELDS = (
    "total calls cache_hits input_tokens output_tokens worst_cost_usd most_calls most_cost_usd seconds models warnings"
    " power settings request"
)


def sweep(data: Any) -> None:
    from evalsweep.cli.output import metric_views, terminal

    if "runs" not in data or data.get("dry_run"):
        return _preview(data)
    runs, _ = metric_views.with_columns(data["runs"])
    shared = [name for name in ("use_case", "prompt") if len({run[name] for run in runs}) == 1]
    counts = [
        name
        for name in ("errors", "pending", "unscored", "truncated", "unparsed")
        if any(run.get(name) for run in runs)
    ]
    eventful = any(map(_is_eventful, runs))
    columns = ["id", "use_case", "model", "prompt", "variant", "score", "ci", f"pass^{runs[0].get('k')}"]
    columns += ["gate", *["status"] * eventful, *counts]
    columns += ["passed", "failed", "cost_usd", *["cached"] * any(run["cached"] for run in runs)]
    terminal.table(runs, [name for name in columns if name not in shared])
    scorers = dict.fromkeys(name for run in runs for name in run.get("by_scorer", ()))
    shown_below = all(f"scorer.{name}" in run.get("metrics", ()) for run in runs for name in run.get("by_scorer", ()))
    if len(scorers) > 1 and not shown_below:
        terminal.say("")
        terminal.table([{"id": run["id"]} | {f"by {name}": _mean(run, name) for name in scorers} for run in runs])
    terminal.steps_table(runs)
    metric_views.show(runs)
    for run in runs:
        if reason := run.get("gate_detail", {}).get("reason"):
            terminal.say(f"Gate {run['gate']} for {run['id']}: {reason}", terminal.COLOURS[run["gate"]])
    for race in data.get("races", ()):
        terminal.say(f"Winner {race['winner']}: {race['note']}", "green")
    facts = [f"Sweep {data['sweep']}", *(f"{name.replace('_', ' ')} {runs[0][name]}" for name in shared)]
    if "done" in data:
        facts.append(f"{data['done']} of {data['total']} trials")
    for name, label in (
        ("cost_usd", "cost"),
        ("known_cost_usd", "cost at least"),
        ("judge_cost_usd", "of which judges"),
        ("user_cost_usd", "of which the simulated user"),
        ("abandoned_calls", "calls abandoned and not in the cost"),
        ("saved_calls", "calls saved"),
        ("saved_usd", "worth about"),
    ):
        if data.get(name) is not None:
            facts.append(f"{label} {terminal.formatted(name, data[name])}")
    terminal.say("\n" + ", ".join(facts))
    terminal.split_notes(runs)
    if data.get("note"):
        terminal.say(f"Note: {data['note']}")
    if isinstance(error := data.get("error"), str):
        terminal.say(without_reasons(error, data), "yellow")
    return None


def without_reasons(message: str, data: Any) -> str:
    """For an error below a sweep's summary, which has given each gate's reason."""
    for run in data.get("runs", ()):
        if reason := run.get("gate_detail", {}).get("reason"):
            message = message.replace(f" {reason}", "")
    return message


def _is_eventful(run: Any) -> bool:
    """Whether its status says something that its score does not."""
    return run["status"] not in ("passed", "failed") or run["score"] is None


def _mean(run: Any, scorer: str) -> str:
    from evalsweep.cli.output import terminal

    return terminal.formatted("score", run.get("by_scorer", {}).get(scorer, {}).get("score"))


def _preview(data: Any) -> None:
    from evalsweep.cli.output import terminal

    shown = _with_ranges(data)
    for name, label in (("models", "model"), ("settings", "setting")):
        shown[name] = [{label: key, **_with_ranges(fields)} for key, fields in data.get(name, {}).items()]
    columns = ("model", "calls", "cache_hits", "cost_usd", "seconds", "basis")
    request, warnings, power = shown.pop("request", None), shown.pop("warnings", ()), shown.pop("power", ())
    shown |= {name: "unknown" for name in ("cost_usd", "worst_cost_usd") if shown.get(name, 0) is None}
    terminal.show(shown, columns, "models", whole=True)
    if "most_calls" in data:
        terminal.say(
            "\nA range goes from the fewest steps to every trial reaching its limits; long tool results can pass it."
            " Tokens and seconds are for the fewest.",
            "dim",
        )
    for gate in power:
        terminal.say(f"\n{gate['use_case']}: {gate['note']}")
        if "basis" in gate:
            terminal.say(f"Basis: {gate['basis']}.", "dim")
    for warning in warnings:
        terminal.say(f"\n{warning}", "yellow")
    if request:
        terminal.say(f"\nrequest for case {request['test_case']}", "bold")
        for message in request.get("messages", ()):
            terminal.say(f"{message['role']}: {terminal.formatted('content', message['content'])}")


def _with_ranges(estimate: Any) -> Any:
    from evalsweep.cli.output import terminal

    shown = dict(estimate)
    for name in ("calls", "cost_usd"):
        if (most := shown.pop(f"most_{name}", None)) is not None and most != shown[name]:
            shown[name] = f"{terminal.formatted(name, shown[name])} to {terminal.formatted(name, most)}"
    return shown


def runs(rows: Any) -> None:
    from evalsweep.cli.output import metric_views, terminal

    rows, metrics = metric_views.with_columns(rows)
    shared = len({row["use_case"] for row in rows}) == 1
    eventful = any(map(_is_eventful, rows))
    first = ["id", *["use_case"] * (not shared), "model", "prompt", "variant", "split", "score", *["status"] * eventful]
    terminal.show(rows, [*first, "ci", *metrics[:1], "started_at", "gate", "cost_usd", *metrics[1:], "note"])
    terminal.steps_table(rows)
    if shared:
        terminal.say(f"\nUse case {rows[0]['use_case']}")
    if shared and (tried := max(row.get("prompts_tried", 0) for row in rows)):
        terminal.say(f"Prompt versions tried on the split 'test': {tried:,}")


def results(rows: Any) -> None:
    from evalsweep.cli.output import terminal, transcripts

    def reason(row: Any) -> str:
        if "error" in row:
            return str(row["error"]["message"])
        failed, several = [score for score in row["scores"] if not score["pass"]], len(row["scores"]) > 1
        return "; ".join(f"{score['name']}: " * several + score["reason"] for score in failed)

    has_steps = any(row.get("steps", 1) > 1 for row in rows)
    columns = [
        *(name for name in ("use_case", "model", "prompt") if len({row[name] for row in rows}) > 1),
        *["variant"] * (len({row["run"] for row in rows}) > 1),
        "case",
        *["repeat"] * any(row["repeat"] for row in rows),
        "status",
        "score",
        *["steps"] * has_steps,
        *["stop_reason"] * any(row.get("stop_reason", "answered") != "answered" for row in rows),
        "output",
        "reason",
    ]
    terminal.show([row | {"reason": reason(row) or None} for row in rows], columns, whole=True)
    if len({row["run"] for row in rows}) == 1:
        terminal.say(f"Run {rows[0]['run']}: {rows[0]['model']}, prompt {rows[0]['prompt']}", "dim")
    if any(row.get("clipped") for row in rows):
        terminal.say("Long texts are clipped. --test-case ID or --all shows them whole.", "dim")
    if any("messages" in row for row in rows):
        for row in rows:
            transcripts.show(row, {}, row)
    elif has_steps:
        terminal.say("--test-case ID or --fields messages shows transcripts.", "dim")


def case_findings(data: Any) -> None:
    from evalsweep.cli.output import terminal

    terminal.say(f"Use case {data['use_case']}: {data['cases']:,} cases in {data['runs']:,} runs")
    for kind, title, columns in (
        ("hardest", "Hardest", "case pass_rate trials models"),
        ("flakiest", "Flakiest", "case flip_rate pass_rate trials"),
        (
            "suspect_goldens",
            "Failed by every model with one answer, so check the golden",
            "case expected answer models",
        ),
    ):
        rows, total = data[kind], data["total"][kind]
        terminal.say(f"\n{title}: " + (f"{len(rows):,} of {total:,}" if total else "none"), "bold")
        terminal.table(rows, columns.split())


def spending(rows: Any) -> None:
    from evalsweep.cli.output import terminal

    def cost(row: Any) -> Any:
        if known := row.get("known_cost_usd"):
            return f"at least {terminal.formatted('cost_usd', known)}"
        return "unknown" if row["cost_usd"] is None else row["cost_usd"]

    columns = ("month", "model", "use_case", "cost_usd", "sweeps", "abandoned_calls")
    terminal.show([row | {"cost_usd": cost(row)} for row in rows], columns)
