"""Decides whether a case is still the one that a run was given. A column that the run did not read has no say.

A baseline keeps digests, not cases, and the oldest keep only the digest of the whole case. So two sides are compared by
taking columns off the side that has its cases, until it gives one of the other side's digests. Only columns that its
own run did not read may come off, and no side offers a digest that lacks a column which its run read. A match therefore
covers every column that either run read."""

from collections.abc import Iterable, Iterator, Set
from contextlib import suppress
from itertools import chain, combinations, islice

from msgspec.structs import replace

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.agents import ToolSpec, texts_in
from evalsweep.orchestrator.records.cases import Case
from evalsweep.orchestrator.scoring.grader import is_judged, labels_read, variables_read
from evalsweep.orchestrator.store.folders import SweepFolder
from evalsweep.orchestrator.store.plan import Plan, RunPlan
from evalsweep.providers.vendors import APPS

Question = tuple[tuple[str, ...], str]  # the columns that an output depended on, and their digest
MOST_TRIES = 1024  # sets of columns for one case, which is all the sets of ten
PATIENCE = 50  # after this many cases that no set explains, only the likely sets are tried


def outputs_column(run: RunPlan) -> str | None:
    """The folded name of the cases' column that the run's outputs came from, if they did."""
    source = run.source or ""
    return templates.fold(source.removeprefix("column ")) if source.startswith("column ") else None


def rescored_run(run: RunPlan) -> str | None:
    """The id of the run whose outputs this one scored again, if it did."""
    return run.source if outputs_column(run) is None else None


class RunInputs:
    """Which of a case's columns one stored run read."""

    def __init__(self, sweep: SweepFolder, plan: Plan, run: RunPlan) -> None:
        self._sweep, self._run, self._column = sweep, run, outputs_column(run)
        use_case = plan.use_cases[run.use_case]
        prompt = use_case.prompts.get(run.prompt)
        self._has_prompt, self._scorers = prompt is not None, use_case.scorers
        self._prompt_reads: Set[str] | None = None  # an app is handed every column
        if prompt and plan.models[run.model].provider not in APPS:
            with suppress(EvalsError):  # an imported prompt may be broken
                answers = texts_in([spec.returns for spec in use_case.tool_specs])
                persona = [use_case.user.prompt] if use_case.user else []
                self._prompt_reads = templates.names_in_prompt(prompt) | templates.names_in(*answers, *persona)
        self._scorers_read = variables_read(self._scorers)
        self._explanations: list[frozenset[str]] = []  # the columns in which earlier cases differed
        self._misses = 0

    def question(self, case: Case) -> Question:
        names = tuple(self._asked(case))
        return names, case.narrowed(names).question()

    def still_asks(self, case: Case, question: Question) -> bool:
        """Whether the run's output for `question` is an answer to today's `case`."""
        return question[1] == case.narrowed(self._asked(case) if self._has_prompt else question[0]).question()

    def _asked(self, case: Case) -> list[str]:
        """An output that was recorded elsewhere may have depended on any column that a judge would be shown."""
        if self._has_prompt:
            reads = self._prompt_reads
            if case.tools and reads is not None:
                answers = texts_in([tool.returns for tool in case.tools if isinstance(tool, ToolSpec)])
                with suppress(EvalsError):
                    reads = {*reads, *templates.names_in(*answers)}
            return _among(case.vars, reads)
        return [name for name in case.vars if name not in case.withheld and templates.fold(name) != self._column]

    def digests(self, case: Case) -> tuple[str, bool]:
        """That of the whole case, and that of what was read if it is less; and whether it has a column to spare."""
        case = self._with_labels(case)
        read = {*self._asked(case), *self._scored(case)}
        if len(read) == len(case.vars):
            return case.content(), bool(case.meta) or not self._has_prompt
        return f"{case.content()} {case.narrowed(read).content()}", True

    def _with_labels(self, case: Case) -> Case:
        """A @meta column that a scorer reads counts as a variable."""
        if not (case.meta and (labels := labels_read(case, self._scorers))):
            return case
        rest = {name: value for name, value in case.meta.items() if name not in labels}
        return replace(case.narrowed([*case.vars, *labels]), meta=rest)

    def _scored(self, case: Case) -> list[str]:
        names = variables_read(case.scorers) if case.scorers else self._scorers_read
        if names is None and not self._has_prompt:
            return [name for name in case.vars if templates.fold(name) != self._column]
        return _among(case.vars, names)

    def could_have_been(self, position: int, digests: Set[str]) -> bool:
        """Whether the case gives one of `digests` without some unread columns, or before some were made @meta."""
        case = self._with_labels(self._sweep.case_at(self._run.use_case, position))
        was_shown = self._has_prompt or is_judged(case, self._scorers)
        read = {*self._scored(case), *(self._asked(case) if was_shown else ())}
        spare = [name for name in case.vars if name not in read]
        for differing in self._differences(spare, list(case.meta)):
            if case.narrowed(case.vars.keys() ^ differing).content() in digests:
                if differing not in self._explanations:
                    self._explanations = [differing, *self._explanations[:15]]
                return True
        self._misses += 1
        return False

    def _differences(self, spare: list[str], meta: list[str]) -> Iterator[frozenset[str]]:
        """Likeliest first: what explained another case, the last columns, one column, and then any set."""
        names = [*spare, *meta]
        yield from (known for known in self._explanations if known.issubset(names))
        yield from (frozenset(spare[start:]) for start in range(len(spare)))
        yield frozenset(meta)
        sizes = range(1, len(names) + 1 if self._misses < PATIENCE else 2)
        yield from map(frozenset, islice(chain.from_iterable(combinations(names, size) for size in sizes), MOST_TRIES))


def _among(columns: Iterable[str], read: Set[str] | None) -> list[str]:
    return [name for name in columns if read is None or templates.identifier(name) in read]
