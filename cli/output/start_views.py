"""How a terminal shows the commands that start or check a workspace."""

import shlex
from typing import Any


def init(data: Any) -> None:
    from evalsweep.cli.output import terminal

    if "next" not in data or data.get("dry_run"):
        return terminal.show(data)
    terminal.say(f"The example is in use-cases/{data['use_case']} of {data['workspace']}.")
    if data["simulated"]:
        terminal.say("Its models are simulated: they need no key, and say nothing about any real model.")
    terminal.say("\nTry:")
    for line in (data["next"], *data["then"]):
        terminal.say(f"  {line}", "bold")
    if "real" in data:
        terminal.say("\nTo put a real model in the place of each simulated one, set its key and run:")
        terminal.say(f"  {data['real']}", "bold")
    return None


def demo(data: Any) -> None:
    from evalsweep.cli.output import compare_views, terminal

    if data.get("dry_run"):
        return terminal.show(data)
    terminal.say(f"Wrote an example to {data['workspace']}, and ran it on two simulated models.\n")
    terminal.table(data["runs"], ("id", "model", "prompt", "score", "ci", "passed", "failed"))
    a, b = (data["comparison"][side] for side in "ab")
    terminal.say(f"\nOn {b['model']}, does prompt {b['prompt']} (B) beat {a['prompt']} (A)?")
    compare_views.verdict(data["comparison"])
    compare = ["compare", "runs", "--run-a", a["id"], "--run-b", b["id"], "--workspace", data["workspace"]]
    terminal.say(f"More: evals {shlex.join(compare)}", "dim")
    terminal.say("\nFor a real model, set ANTHROPIC_API_KEY and run:")
    return terminal.say(f"  {data['next']}", "bold")


def doctor(data: Any) -> None:
    from evalsweep.cli.output import terminal

    extras = [extra if installed else f"{extra} (not installed)" for extra, installed in data["extras"].items()]
    shown = {name: value for name, value in data.items() if name not in ("problems", "warnings")}
    terminal.show(shown | {"extras": extras, "keys": data["keys"] or "none found"})
    for warning in data["warnings"]:
        terminal.say(f"\n{warning}", "yellow")
    for problem in data["problems"]:
        terminal.say(f"\n{terminal.located(problem)}", "red")
        terminal.say(problem["suggestion"])


def imported(data: Any) -> None:
    from evalsweep.cli.output import terminal

    lists = {"changes": "What will differ", "left_out": "What can't be brought over"}
    if summary := {name: value for name, value in data.items() if name not in (*lists, "files", "next")}:
        terminal.show(summary)
    for name, heading in lists.items():
        if data.get(name):
            terminal.say(f"\n{heading}", "bold")
            for line in data[name]:
                terminal.say(f"- {line}")
    if "next" in data:
        terminal.say("\nNothing was written." if data.get("dry_run") else f"\nNext: {data['next']}")
