"""How a terminal shows a judge's check, and a comparison that labels correct."""

from typing import Any

from evalsweep.cli.output.compare_views import VERDICTS, change, which_cases

CHECK_FIELDS = (
    "run scorer labels agreement agreement_ci kappa kappa_ci true_positive_rate true_positive_rate_ci"
    " true_negative_rate true_negative_rate_ci false_passes false_fails model_labels disputed corrected note labellers"
    " previous disagreements case repeat label judge reason by expected output clipped"
)
_MEASURES = {
    "agreement": "agreement",
    "kappa": "kappa",
    "true_positive_rate": "passes good outputs",
    "true_negative_rate": "fails bad outputs",
}
_CHANGES = {"better": "The judge got better", "worse": "The judge got worse", "inconclusive": "No clear change"}


def _figure(value: float | None) -> str:
    return "unknown" if value is None else f"{value:.3f}"


def check(data: Any) -> None:
    from evalsweep.cli.output import terminal
    from evalsweep.orchestrator.analysis.rounding import counted

    if data["labels"]:
        judge = f"Scorer {data['scorer']} of run" if "scorer" in data else "Run"
        facts = [counted(data["labels"], "label")]
        facts += [f"{data['model_labels']:,} of them by a model"] if "model_labels" in data else []
        terminal.say(f"{judge} {data['run']} against {', '.join(facts)}\n", "bold")
        rows = [{"measure": words, "score": data[name], "ci": data[f"{name}_ci"]} for name, words in _MEASURES.items()]
        terminal.table(rows)
        terminal.say(f"\nWrongly passed {data['false_passes']:,}, wrongly failed {data['false_fails']:,}")
    if "disputed" in data:
        terminal.say(f"Left out: {counted(data['disputed'], 'output')} on which the labellers are split", "yellow")
    for pair in data.get("labellers", ()):
        figures = f"agreement {_figure(pair['agreement'])}, kappa {_figure(pair['kappa'])}"
        terminal.say(f"{pair['a']} with {pair['b']}, on {counted(pair['labels'], 'output')}: {figures}")
    if before := data.get("previous"):
        style = f"bold {terminal.COLOURS.get(before['verdict'], '')}"
        terminal.say(f"\n{_CHANGES[before['verdict']]} since run {before['run']}: agreement {change(before)}", style)
        counts = f"{before['improved']:,} verdicts became right, and {before['regressed']:,} wrong"
        terminal.say(f"{counts}. Kappa was {_figure(before['kappa'])}.")
    if score := data["corrected"]:
        figures = f"{score['score']:.3f} (95% interval {terminal.formatted('ci', score['ci'])})"
        terminal.say(f"\nCorrected pass rate: {figures}", "bold")
        terminal.say(f"From {counted(score['labels'], 'drawn label')}. The judge gave {_figure(score['uncorrected'])}.")
    terminal.say(data["note"] if score else "\n" * bool(data["labels"]) + f"No corrected score. {data['note']}")
    if data.get("disagreements"):
        terminal.say("\nDisagreements", "bold")
        terminal.table(data["disagreements"], ("case", "label", "judge", "output", "reason", "note", "expected"))
    elif data["false_passes"] or data["false_fails"]:
        terminal.say("Add --cases to see the disagreements.", "dim")


def corrected(data: Any) -> None:
    from evalsweep.cli.output import terminal

    if data["verdict"]:
        style = f"bold {terminal.COLOURS.get(data['verdict'], '')}"
        terminal.say(f"{VERDICTS[data['verdict']]}, corrected by labels: {change(data)}", style)
    else:
        terminal.say("No corrected verdict.", "bold")
    terminal.say(data["note"])
    terminal.say(f"By the scorers alone: {data['uncorrected']['verdict']}, {change(data['uncorrected'])}")
    which_cases(data)
    terminal.say("")
    terminal.table([{"run": side.upper(), **data[side]} for side in "ab"])
