"""Loads the few-shot examples into the prompts that read them.

They belong to a prompt and not to a case, so runs with other examples, or with none, are compared case by case."""

from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from evalsweep.orchestrator import templates
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.records.cases import Case, Examples, Prompt
from evalsweep.orchestrator.workspace import cases
from evalsweep.orchestrator.workspace.columns import Columns
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats import limits
from evalsweep.orchestrator.workspace.sources.settings import MOST_EXAMPLES, ExampleSource

MOST_UNCOUNTED = 100  # for one case, where `count` is not given
SPARE = 3  # for a case that is among them by its id, its group and its text


def attached(use_case: UseCase, used: list[Prompt]) -> list[Prompt]:
    """The prompts, with the use case's examples in those that read `examples`."""
    source = use_case.config.examples
    reads = [templates.names_in_prompt(prompt) for prompt in used]
    if source is None or all(
        one.examples or templates.EXAMPLES not in names for one, names in zip(used, reads, strict=True)
    ):
        return used
    with use_case.setting("examples"):
        pool = _pool(use_case, source)
    columns = {templates.identifier(name) for example in pool for name in example.vars}

    def examples_for(names: frozenset[str]) -> Examples:
        asked = sorted(names & columns)
        return Examples(pool, asked, [templates.wording(one, asked) for one in pool], source.count, source.same_tag)

    return [
        replace(prompt, examples=examples_for(names)) if templates.EXAMPLES in names else prompt
        for prompt, names in zip(used, reads, strict=True)
    ]


def _pool(use_case: UseCase, source: ExampleSource) -> list[Case]:
    found = (one.case for one in cases.in_source(Columns(use_case), source, Counter()))
    pool: list[Case] = []
    size = 0
    for example in _needed(found, source):
        if example.images:
            raise EvalsError("invalid_config", "An example can't hold an image.", "Leave that column out of its file.")
        size += len(str(example.vars)) + len(example.expected or "")
        if len(pool) >= MOST_EXAMPLES or size > limits.CASE:
            message = f"The examples are over the limit of {MOST_EXAMPLES:,}, or of {limits.CASE // 10**6} MB."
            raise EvalsError(limits.CODE, message, "Lower `count`, or give the examples fewer tags.")
        pool.append(example)
    if use_case.config.shuffle:
        from evalsweep.orchestrator.workspace.shuffling import Shuffler

        pool = list(map(Shuffler(use_case).shuffled, pool))
    return [replace(example, meta={}, scorers=None, state=None, tools=None) for example in pool]


def _needed(examples: Iterable[Case], source: ExampleSource) -> Iterable[Case]:
    """Those that some case could be given: for each tag, the first that leave enough whichever group is passed over."""
    groups: dict[str, Counter[str]] = defaultdict(Counter)
    for example in examples:
        group, is_needed = example.group or example.id, False
        for kept in (groups[tag] for tag in (example.tags if source.same_tag else [""])):
            if source.count is None and kept.total() >= MOST_UNCOUNTED:
                message = f"A case would be given over {MOST_UNCOUNTED} examples."
                raise EvalsError("invalid_config", message, "Give `examples` a `count`: the most that a prompt shows.")
            enough = (source.count or MOST_UNCOUNTED) + SPARE
            if kept[group] < enough and kept.total() - max(kept.values(), default=0) < enough:
                kept[group], is_needed = kept[group] + 1, True
        if is_needed:
            yield example


def check_enough(use_case: UseCase, examples: Examples, case: Case) -> None:
    if templates.EXAMPLES in map(templates.identifier, case.vars):
        message = f"Case '{case.id}' has a column `examples`, and config.yaml gives examples too."
        raise EvalsError("invalid_case", message, "Rename the column, as in `columns: {own_examples: examples}`.")
    found = len(templates.examples_for(examples, case))
    if not found:
        known = sorted({tag for example in examples.cases for tag in example.tags})
        cause = f" Its tags are {case.tags}, and the examples' are {known[:3]}." if examples.same_tag else ""
        advice = "Add examples. To tag a_test.csv and a_dev.csv alike, give both sources `tag: wildcard`."
        if examples.same_tag and not case.tags:
            advice = "Use a case that has a tag, or take `same_tag` off the examples."
        raise EvalsError("invalid_case", f"There is no example for case '{case.id}'.{cause}", advice)
    if found < (examples.count or 0):
        use_case.doubt("examples", f"some cases, such as '{case.id}', have only {found} of {examples.count} examples.")
