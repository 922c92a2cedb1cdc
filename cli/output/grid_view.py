"""How a terminal shows the ranking of a grid."""

from typing import Any

from evalsweep.cli.output import compare_views
from evalsweep.cli.output.compare_views import signed


def show(data: Any) -> None:
    from evalsweep.cli.output import terminal

    compare_views.ranking(data)
    if data["effects"]:
        terminal.say(f"\nEffect of each setting on {data.get('metric', 'score')}, with the others held equal", "bold")
        columns = ("setting", "change", "effect", "interval", "verdict", "cost", "p_holm", "pairs", "range")
        terminal.table(list(map(_effect, data["effects"])), columns)
    if data["pareto"]:
        terminal.say(f"\nNothing beats these on both {data.get('metric', 'score')} and cost", "bold")
        for row in (row for row in data["ranking"] if row["id"] in data["pareto"]):
            cost = terminal.formatted("cost_usd", row["cost_usd"])
            terminal.say(f"{row['id']}  rank {row['rank']}, {cost}: {compare_views.name_of(row)}")


def _effect(effect: dict[str, Any]) -> dict[str, Any]:
    from evalsweep.cli.output import terminal
    from evalsweep.orchestrator.analysis.rounding import ALPHA, beside
    from evalsweep.orchestrator.records.variants import value_text

    cost = effect.get("cost_delta_usd")
    return effect | {
        "change": f"{value_text(effect['against'])} to {value_text(effect['value'])}",
        "effect": signed(effect["delta"]),
        "interval": signed(*effect["ci"]),
        "p_holm": beside(effect["p_holm"], ALPHA, 2),
        "range": signed(*effect.get("range", ())) or None,
        "cost": None if cost is None else "-+"[cost >= 0] + terminal.formatted("cost_usd", abs(cost)),
    }
