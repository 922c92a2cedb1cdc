"""How a terminal shows replies side by side, and one scorer's work on one output."""

from typing import Any

NARROWEST = 30  # characters, for a reply's column


def replies(data: Any) -> None:
    from rich import box
    from rich.table import Table
    from rich.text import Text

    from evalsweep.cli.output import terminal, views
    from evalsweep.orchestrator.escaping import printable
    from evalsweep.orchestrator.records import variants

    if "replies" not in data:
        return views.sweep(data)
    screen, found = terminal.console(), data["replies"]
    across, has_prompts = max(1, screen.width // NARROWEST), len({reply["prompt"] for reply in found}) > 1
    for some in (found[start : start + across] for start in range(0, len(found), across)):
        grid = Table(box=box.MINIMAL, show_edge=False, pad_edge=False, expand=True, show_footer=True)
        for reply in some:
            name = variants.after(reply["model"] + f" / {reply['prompt']}" * has_prompts, reply.get("variant", {}))
            grid.add_column(Text(printable(name)), Text(printable(_facts(reply)), "dim"), overflow="fold", ratio=1)
        grid.add_row(*(Text(printable(_said(reply)).expandtabs(4)) for reply in some))
        screen.print(grid)
    return None


def _said(reply: Any) -> str:
    from evalsweep.orchestrator.escaping import plain

    calls = [f"→ {call['name']}({plain(call['arguments'])})" for call in reply.get("tool_calls", ())]
    error = f"Error: {reply['error']['message']}" if "error" in reply else None
    return "\n".join(filter(None, [*calls, reply["output"], reply.get("refusal"), error])) or "(empty)"


def _facts(reply: Any) -> str:
    from evalsweep.cli.output import terminal

    facts: list[Any] = [
        reply["status"] != "unscored" and reply["status"],
        reply.get("finish_reason") == "length" and "cut off",
        reply["latency_ms"] is not None and f"{reply['latency_ms']:,} ms",
        "cached" if reply["cached"] else reply["cost_usd"] and terminal.formatted("cost_usd", reply["cost_usd"]),
    ]
    reasons = [f"{score['name']}: {score['reason']}" for score in reply["scores"] if score["pass"] is False]
    return "\n".join([", ".join(filter(None, facts)), *reasons])


def scorer_check(data: Any) -> None:
    from evalsweep.cli.output import terminal
    from evalsweep.orchestrator.escaping import printable

    texts = ("raw", "printed", "traceback")
    terminal.show({name: value for name, value in data.items() if name not in texts}, whole=True)
    for name in filter(data.get, texts):
        terminal.say(f"\n{name}", "bold")
        terminal.console().out(printable(data[name].rstrip()))
