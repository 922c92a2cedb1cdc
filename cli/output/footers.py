"""What a terminal shows below a view: the next step, and how far a judge's scores can be trusted."""

from typing import Any

from evalsweep.cli.framework.app import App


def sweep(app: App, data: Any) -> None:
    from evalsweep.cli.output import terminal
    from evalsweep.orchestrator.reports.judges import standing

    if "runs" not in data:
        return
    failing = next((run["id"] for run in data["runs"] if run["failed"]), None)
    if data.get("next"):
        terminal.say(f"Next: {data['next']}", "dim")
    elif any(run["status"] == "stopped" for run in data["runs"]):
        terminal.say(f"Finish what was stopped: {app.again('run', '--resume', data['sweep'])}", "dim")
    elif failing and not any(run.get("gate") == "failed" for run in data["runs"]):  # whose error has its own advice
        terminal.say(f"See failures: {app.again('query', 'results', '--run', failing, '--status', 'fail')}", "dim")
    scored = [run["id"] for run in data["runs"] if run["score"] is not None]
    _notices(app, standing(app.store, app.store.sweep(data["sweep"]), scored))


def comparison(app: App, data: Any) -> None:
    """Also of a ranking."""
    from evalsweep.cli.output import terminal
    from evalsweep.orchestrator.reports.judges import standing_of

    if first := next((row for row in data.get("regressions", ()) if "steps_a" in row), None):
        line = app.again("query", "results", "--run", data["b"]["id"], "--test-case", first["case"])
        terminal.say(f"These are last answers. For a transcript: {line}", "dim")
    if not data.keys() & {"corrected", "judge", "metric"}:
        runs = data["ranking"] if "ranking" in data else [data["a"], data["b"]]
        _notices(app, standing_of(app.store, [run["id"] for run in runs if "id" in run]))


def _notices(app: App, standing: Any) -> None:
    from evalsweep.cli.output import terminal

    for notice in standing.notices():
        terminal.say(app.in_workspace(notice), "yellow")
