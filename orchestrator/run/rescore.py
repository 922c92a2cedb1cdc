"""Plans runs that score outputs which already exist. The run loop finds them in the journal."""

from collections.abc import Iterable, Iterator
from contextlib import closing

from orchestrator.errors import EvalsError, near
from orchestrator.records import Answer, Result
from orchestrator.run.planner import Planner
from orchestrator.shapes import as_text
from orchestrator.store import formats, journal
from orchestrator.store.state import SweepState
from orchestrator.templates import fold
from orchestrator.workspace import cases
from orchestrator.workspace.cases import Located
from orchestrator.workspace.config import UseCase
from providers.records import ModelSpec, Reply

RECORDED = "recorded"


def from_run(planner: Planner, name: str) -> None:
    """Takes the run's cases that still ask the same question, with today's goldens and scorers."""
    summary = planner.store.run(name)
    old = SweepState(planner.store.sweep_of(summary))
    old_run = old.plan.run(summary.id)
    use_case, repeat = UseCase(planner.workspace, summary.use_case), old.plan.repeat
    asked = {
        case.id: (position, case.question())
        for position, case in old.sweep.cases(old_run.use_case)
        if any(old.result_at[summary.id][position * repeat : (position + 1) * repeat])
    }
    positions: list[int] = []
    today = 0

    def unchanged() -> Iterator[Located]:
        nonlocal today
        for found in cases.load(use_case):
            today += 1
            position, question = asked.get(found.case.id, (0, None))
            if question == found.case.question():
                positions.append(position)
                yield found

    planned = planner.add_use_case(use_case, unchanged(), [])
    if not planned:
        message = f"No case of run {summary.id} is still in '{use_case.name}' unchanged."
        raise EvalsError("no_cases", message, f"Run it afresh with `evals run --use-case {use_case.name}`.")
    if len(positions) < max(today, len(asked)):
        planner.warn(f"{len(positions)} of today's {today} cases have an output in run {summary.id}.")
    before = old.plan.use_cases[old_run.use_case]
    planned.partial = planned.cases < today
    planned.prompts = {version: prompt for version, prompt in before.prompts.items() if version == old_run.prompt}
    planned.tools, planned.schema, planner.plan.repeat = before.tools, before.schema, repeat
    planner.plan.models.setdefault(old_run.model, old.plan.models[old_run.model])
    run = planner.add_run(old_run.model, old_run.prompt, source=summary.id)
    offsets = old.result_at[summary.id]
    numbers = [position * repeat + count for position in positions for count in range(repeat)]
    entries = journal.read_at(old.sweep.journal, [offsets[number] for number in numbers if offsets[number]])
    trials = (trial for trial, number in enumerate(numbers) if offsets[number])
    answers = (_answer(entry.result) if isinstance(entry, journal.Scored) else None for entry in entries)
    _prefill(planner, run.id, zip(trials, answers, strict=True))


def _answer(result: Result) -> Answer | None:
    if result.output is None:
        return None
    reply = Reply(
        result.output,
        reasoning=result.reasoning,
        tool_calls=result.tool_calls,
        refusal=result.refusal,
        finish_reason=result.finish_reason,
        model=result.model_id,
        usage=result.usage,
        ttft_ms=result.ttft_ms,
    )
    return Answer(reply, result.latency_ms, result.original_cost_usd or result.cost_usd, reused=True)


def from_column(planner: Planner, use_case_name: str, column: str, label: str | None) -> None:
    use_case = UseCase(planner.workspace, use_case_name)
    answers: list[Answer | None] = []
    names: set[str] = set()

    def with_outputs() -> Iterator[Located]:
        for found in cases.load(use_case):
            names.update(found.case.vars)
            key = next((name for name in found.case.vars if fold(name) == fold(column)), "")
            value = found.case.written.get(key, found.case.vars.get(key))
            answers.append(None if value is None else Answer(Reply(as_text(value)), reused=True))
            yield found

    if not planner.add_use_case(use_case, with_outputs(), []) or not any(answers):
        message, advice = f"No case has the column '{column}'.", "Name the column that holds the outputs."
        raise EvalsError("column_not_found", message, advice, alternatives=near(column, names))
    planner.plan.repeat = 1
    planner.plan.models.setdefault(label or column, ModelSpec(provider=RECORDED, model=column))
    run = planner.add_run(label or column, RECORDED, source=f"column {column}")
    _prefill(planner, run.id, enumerate(answers))


def _prefill(planner: Planner, run: str, answers: Iterable[tuple[int, Answer | None]]) -> None:
    planner.draft.journal.write_bytes(formats.HEADER_LINE)
    with closing(journal.Writer(planner.draft.journal)) as writer:
        for trial, answer in answers:
            if answer:
                writer.append(journal.Replied(run, trial, answer))
