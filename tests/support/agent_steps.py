"""An agent's usual steps in the demo workspace, and how much each may print."""

from dataclasses import dataclass
from typing import Any

BUDGET = 1200  # bytes


@dataclass(frozen=True)
class Step:
    name: str
    line: str
    budget: int | None = None
    status: int = 0

    def filled(self, runs: list[dict[str, Any]]) -> str:
        """A and B stand for the demo's worst and best runs."""
        ranked = sorted(runs, key=lambda run: run["score"])
        ids = {"A": ranked[0]["id"], "B": ranked[-1]["id"]}
        return " ".join(ids.get(word, word) for word in self.line.split())


STEPS = (
    Step("Search", "search which model is best", BUDGET),
    Step("Index of commands", "describe", BUDGET),
    Step("One command", "describe query results"),
    Step("Error", "run --use-case triag", BUDGET, status=1),
    Step("Sweep of four runs", "run --use-case triage --all-models --all-prompts --summary --quiet", BUDGET),
    Step("Comparison", "compare runs --run-a A --run-b B", BUDGET),
    Step("Ranking", "compare models --use-case triage", BUDGET),
    Step("Five failures", "query results --run A --status fail --limit 5 --fields case,output,scores"),
    Step("Page of 20 results", "query results --run A"),
    Step("The guide", "skill"),
)
