"""Plans runs that score outputs which already exist. The run loop finds them in the journal."""

from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Any

from msgspec.structs import replace

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.analysis import split_runs
from evalsweep.orchestrator.analysis.identity import RunInputs, outputs_column
from evalsweep.orchestrator.conversion import as_text
from evalsweep.orchestrator.errors import EvalsError, near
from evalsweep.orchestrator.planning.planner import Planner
from evalsweep.orchestrator.planning.selection import CaseFilter
from evalsweep.orchestrator.records.agents import ToolSpec
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.records.results import Answer
from evalsweep.orchestrator.scoring.grader import is_judged
from evalsweep.orchestrator.store import formats, journal
from evalsweep.orchestrator.store.plan import UseCasePlan
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.templates import fold
from evalsweep.orchestrator.workspace import prompts
from evalsweep.orchestrator.workspace.cases import Located
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats.data_paths import DataPath
from evalsweep.orchestrator.workspace.formats.parsing import parse_json
from evalsweep.orchestrator.workspace.grids import Grid
from evalsweep.providers.records import ModelSpec, Reply

RECORDED = "recorded"
MOST_REPEATS = 10_000


def from_run(planner: Planner, name: str) -> None:
    """Takes the run's cases that still ask the same question, with today's goldens and scorers."""
    summary = planner.store.run(name)
    if planner.options.split is None:
        planner.options = replace(planner.options, split=summary.split)
    else:
        split_runs.check_fits(summary, planner.options.split)
    old = SweepState(planner.store.sweep_of(summary))
    old_run = old.plan.run(summary.id)
    use_case, repeat = UseCase(planner.workspace, summary.use_case), old.plan.repeat
    use_case.grid = Grid.of_one(old_run.params, old_run.vars)
    # A reply that was never scored, because its sweep was stopped, has been paid for all the same.
    offsets = array("q", map(max, old.result_at[summary.id], old.reply_at[summary.id]))
    if (before := old.plan.use_cases[old_run.use_case]).multi_step:  # where a first reply is not the answer
        offsets = old.result_at[summary.id]
    inputs, old_model = RunInputs(old.sweep, old.plan, old_run), old.plan.models[old_run.model]
    asked = {
        case.id: (position, inputs.question(case))
        for position, case in old.sweep.cases(old_run.use_case)
        if any(offsets[position * repeat : (position + 1) * repeat])
    }
    positions: list[int] = []
    options, today, answered = planner.options, 0, 0
    selection = CaseFilter(replace(options, limit=None))  # the limit counts those that have an output

    def unchanged() -> Iterator[Located]:
        nonlocal today, answered
        for found in selection.select(use_case):
            today += 1
            position, question = asked.get(found.case.id, (0, None))
            if question and inputs.still_asks(found.case, question):
                answered += 1
                if options.limit is None or answered <= options.limit:
                    positions.append(position)
                    yield found

    chosen = unchanged()
    if old_run.prompt not in before.prompts:
        use_case.config.shuffle = []
        chosen = _withholding(planner, use_case, chosen, outputs_column(old_run) or old_model.model)
    planned = planner.add_use_case(use_case, chosen, [])
    selection.check_all_matched(use_case.name)
    if not planned:
        message = f"Run {summary.id} has no output for any chosen case that is in '{use_case.name}' today."
        raise EvalsError("no_cases", message, f"Run it afresh with `evals run --use-case {use_case.name}`.")
    if answered < today:
        planner.warn(f"Only {answered} of today's {today} cases have an output in run {summary.id}.")
    planned.partial = planned.cases < selection.seen
    planned.prompts = {version: prompt for version, prompt in before.prompts.items() if version == old_run.prompt}
    planned.schema, planner.plan.repeat = before.schema, repeat
    _take_agent(planned, before)
    if before.user:
        planner.plan.models.setdefault(before.user.model, old.plan.models[before.user.model])
    planner.plan.models.setdefault(old_run.model, old_model)
    run = planner.add_run(old_run.model, old_run.prompt, source=summary.id)
    run.params, run.vars = old_run.params, old_run.vars
    numbers = [position * repeat + count for position in positions for count in range(repeat)]
    entries = journal.read_at(old.sweep.journal, [offsets[number] for number in numbers if offsets[number]])
    trials = (trial for trial, number in enumerate(numbers) if offsets[number])
    _prefill(planner, run.id, zip(trials, map(answer_of, entries), strict=True))


def _take_agent(planned: UseCasePlan, before: UseCasePlan) -> None:
    """The tools and the user that the outputs were made with. Which tools write is a matter of scoring, so today's."""
    today = {
        spec.name: spec
        for spec in planned.tool_specs or [ToolSpec(name=tool.name) for tool in planned.tools if tool.name]
    }
    served = {str(spec.mcp.command): spec.writes for spec in planned.tool_specs if spec.mcp}

    def writes(spec: ToolSpec) -> bool:
        if spec.mcp and (marked := served.get(str(spec.mcp.command))) is not None:
            return spec.name in marked if isinstance(marked, list) else marked
        return bool(today.get(spec.name, spec).writes)

    known = before.tools_for(Case("", {}))
    added = [spec for name, spec in today.items() if name and name not in known and spec.writes]
    planned.set_tools([*(replace(one, writes=writes(one)) for one in known.values()), *added])
    planned.tools = before.tools
    planned.max_steps, planned.user, planned.multi_step = before.max_steps, before.user, before.multi_step


def answer_of(entry: journal.Entry) -> Answer | None:
    """A stored reply or result, as an answer that can be scored again."""
    if isinstance(entry, journal.Replied):
        return Answer(entry.answer.reply, entry.answer.latency_ms, entry.answer.price_usd, reused=True)
    if not isinstance(entry, journal.Scored) or entry.result.output is None:
        return None
    result = entry.result
    reply = Reply(
        entry.result.output,
        reasoning=result.reasoning,
        tool_calls=result.tool_calls,
        refusal=result.refusal,
        finish_reason=result.finish_reason,
        model=result.model_id,
        usage=result.usage,
        ttft_ms=result.ttft_ms,
    )
    return Answer(
        reply, result.latency_ms, result.price_usd, reused=True, trace=entry.trace, user_price_usd=result.user_price_usd
    )


def from_column(planner: Planner, use_case_name: str, column: str, label: str | None, as_repeats: bool) -> None:
    """A blank cell is an empty answer. A case without the column has no output, which is an error.

    With `as_repeats` the column holds a list, of which each item is the output of one repeat."""
    use_case, label = UseCase(planner.workspace, use_case_name), label or column
    use_case.grid = Grid()
    use_case.config.shuffle = []  # the outputs chose among the choices as the files have them
    outputs: list[list[str | None]] = []
    names: set[str] = set()
    selection = CaseFilter(planner.options)
    selector = DataPath.unless_name(column)

    def with_outputs() -> Iterator[Located]:
        for found in selection.select(use_case):
            names.update(found.case.vars)
            if fold(column.removesuffix("@meta")) in map(fold, found.case.meta):
                message = f"'{column}' is a @meta column, which no scorer may see."
                raise EvalsError("column_not_found", message, "Take `@meta` off its name to score it.")
            value = _recorded(found.case, column, selector)
            values = _repeats(found.case, column, value) if as_repeats and value is not None else [value]
            outputs.append([None if one is None else as_text(one) for one in values])
            yield found

    planned = planner.add_use_case(use_case, _withholding(planner, use_case, with_outputs(), column), [])
    selection.check_all_matched(use_case.name)
    if not planned or all(text is None for texts in outputs for text in texts):
        message, advice = f"No case has the column '{column}'.", "Name the column that holds the outputs."
        raise EvalsError("column_not_found", message, advice, alternatives=near(column, names))
    planner.plan.repeat = repeat = max(map(len, outputs))
    planned.partial = planned.cases < selection.seen
    planner.plan.models.setdefault(label, ModelSpec(provider=RECORDED, model=column))
    run = planner.add_run(label, RECORDED, source=f"column {column}")
    trials = (trial for position, texts in enumerate(outputs) for trial in enumerate(texts, position * repeat))
    _prefill(planner, run.id, ((trial, Answer(Reply(text), reused=True)) for trial, text in trials if text is not None))


def _recorded(case: Case, column: str, selector: DataPath | None) -> Any:
    """What a case holds in a column, or else at a path, with numbers as they were written."""
    key = next((name for name in case.vars if fold(name) == fold(column)), "")
    if selector and not key:
        nested = {name: parse_json(text) for name, text in case.written.items() if text[0] in "[{"}
        return selector.in_row(case.vars | nested)[0]
    return case.written.get(key, case.vars.get(key))


def _repeats(case: Case, column: str, value: Any) -> list[Any]:
    with suppress(EvalsError):
        value = parse_json(value) if isinstance(value, str) else value
    if not isinstance(value, list) or len(value) > MOST_REPEATS:
        message = f"Case '{case.id}': '{column}' is no list of up to {MOST_REPEATS:,} outputs."
        advice = f"Leave out --as-repeats. Where each repeat is a row, give the source `collect: [{column}]`."
        raise EvalsError("invalid_case", message, advice)
    return value


def _withholding(planner: Planner, use_case: UseCase, chosen: Iterator[Located], column: str) -> Iterator[Located]:
    """A recorded output has no prompt to show a judge, and a column such as a person's verdict would give the game
    away. So the judge is shown what the default prompt reads or, where there is none, all but the outputs."""
    prompt = prompts.load(use_case, prompts.default_version(use_case)) if prompts.versions(use_case) else None
    read = None if prompt is None else templates.names_in_prompt(prompt)
    shown: dict[str, None] = {}
    outputs = {fold(column), *map(fold, selector.path.roots if (selector := DataPath.unless_name(column)) else ())}
    for found in chosen:
        case = found.case
        unread = set() if read is None else {name for name in case.vars if templates.identifier(name) not in read}
        case.withheld = [name for name in case.vars if name in unread or fold(name) in outputs]
        if read is None and is_judged(case, use_case.config.scorers):
            shown |= dict.fromkeys(name for name in case.vars if name not in case.withheld)
        yield found
    if shown:
        planner.warn(
            f"'{use_case.name}' has no prompt, so the judge is shown these columns: {', '.join(shown)}. "
            "To keep a label or a note from it, end that column's name in @meta."
        )


def _prefill(planner: Planner, run: str, answers: Iterable[tuple[int, Answer | None]]) -> None:
    planner.draft.journal.write_bytes(formats.HEADER_LINE)
    with closing(journal.Writer(planner.draft.journal)) as writer:
        for trial, answer in answers:
            if answer:
                writer.append(journal.Replied(run, trial, answer))
