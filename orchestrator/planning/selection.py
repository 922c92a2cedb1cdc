"""Which use cases, models, prompts and cases the flags choose."""

import heapq
from collections.abc import Iterator, Sequence

from evalsweep.orchestrator.errors import EvalsError, not_found, usage
from evalsweep.orchestrator.planning.options import RunOptions
from evalsweep.orchestrator.records.cases import digest
from evalsweep.orchestrator.workspace import cases, prompts
from evalsweep.orchestrator.workspace.cases import Located
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.models import Models
from evalsweep.orchestrator.workspace.root import Workspace

FAST_SAMPLE = 20


def use_case_names(workspace: Workspace, options: RunOptions) -> list[str]:
    known = workspace.use_cases()
    if options.use_case:
        return list(dict.fromkeys(options.use_case))
    if not known:
        advice = "Run `evals use-case create --name NAME`, or `evals demo`, or name another --workspace."
        raise EvalsError("use_case_not_found", "This workspace has no use case.", advice)
    if len(known) > 1 and not options.all_use_cases:
        error = usage("Say which use case to run.", f"Add `--use-case {known[0]}`, or --all-use-cases.")
        error.alternatives = known[:10]
        raise error
    return known


def model_names(use_case: UseCase, models: Models, options: RunOptions) -> tuple[Sequence[str], str]:
    """The names, and where they came from."""
    known = list(models.configured)
    if options.model:
        return list(dict.fromkeys(options.model)), "flag"
    if use_case.config.models and not options.all_models:
        return list(dict.fromkeys(use_case.config.models)), "config.yaml"
    if len(known) == 1 or (known and options.all_models):
        return known, "evals.yaml"
    advice = "Add `--model PROVIDER:MODEL`, such as anthropic:claude-haiku-4-5, or `--model echo` for no real call."
    if known:
        advice = f"Add `--model {known[0]}`, or --all-models."
    message = "Say which model to run." if known else "No model is configured."
    raise EvalsError("model_required", message, advice, alternatives=known[:10])


def prompt_versions(use_case: UseCase, options: RunOptions) -> tuple[Sequence[str], str]:
    if use_case.given_prompt:
        return [use_case.given_prompt.version], "argument"
    if options.prompt:
        return list(dict.fromkeys(options.prompt)), "flag"
    if options.all_prompts and (known := list(prompts.versions(use_case))):
        return known, "flag"
    return [prompts.default_version(use_case)], "config.yaml" if use_case.config.prompt else "highest version"


def in_split(use_case: UseCase, name: str | None) -> Iterator[Located]:
    """The cases of that split, or all of them if none is named."""
    if name is None:
        yield from cases.load(use_case)
        return
    split, has_cases, is_empty = use_case.split(name), False, True
    for found in cases.load(use_case):
        has_cases = True
        if split.holds(found.case.id, found.case.group):
            is_empty = False
            yield found
    if has_cases and is_empty:
        message = f"No case of '{use_case.name}' falls in the split '{name}'."
        raise EvalsError("no_cases", message, "Add cases or groups, or give it a larger share in `splits`.")


class CaseFilter:
    """Remembers what it saw across use cases, so that an id or a tag that fits nothing is reported."""

    def __init__(self, options: RunOptions, only: set[str] | None = None) -> None:
        self.options, self.only = options, only
        self.ids, self.tags = set(options.test_case or ()), set(options.tag or ())
        self.seen = 0  # cases in the last use case, or in its split
        self._unmatched_ids = set(self.ids)
        self._some_ids: list[str] = []
        self._all_tags: set[str] = set()

    def select(self, use_case: UseCase) -> Iterator[Located]:
        chosen = self._matching(use_case)
        if self.options.fast:
            # By a hash of the id, so that the sample survives reordering and most additions.
            sample = heapq.nsmallest(FAST_SAMPLE, enumerate(chosen), key=lambda pair: digest(pair[1].case.id))
            chosen = (found for _, found in sorted(sample, key=lambda pair: pair[0]))
        for count, found in enumerate(chosen):  # read to the end, which checks and counts every case
            if self.options.limit is None or count < self.options.limit:
                yield found

    def _matching(self, use_case: UseCase) -> Iterator[Located]:
        self.seen = 0
        for found in in_split(use_case, self.options.split):
            case = found.case
            self.seen += 1
            self._unmatched_ids.discard(case.id)
            if self.ids and len(self._some_ids) < 5000:
                self._some_ids.append(case.id)
            if self.tags:
                self._all_tags.update(case.tags)
            tagged = not self.tags or not self.tags.isdisjoint(case.tags)
            if tagged and (not self.ids or case.id in self.ids) and (self.only is None or case.id in self.only):
                yield found

    def check_all_matched(self, use_case: str) -> None:
        advice = f"See `evals test-case list --use-case {use_case}`."
        if (split := self.options.split) is not None:
            advice = f"Only that split was searched. See `evals test-case list --use-case {use_case} --split {split}`."
        if self._unmatched_ids:
            raise not_found("test case", min(self._unmatched_ids), self._some_ids, advice)
        if unknown := self.tags - self._all_tags:
            raise not_found("tag", min(unknown), self._all_tags, advice)
