"""A stored run's outputs: what a labeller is shown, what the scorers said, and which labels belong to each."""

import hashlib
from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from msgspec import Struct

from evalsweep.orchestrator.analysis import transcript
from evalsweep.orchestrator.analysis.identity import RunInputs, outputs_column
from evalsweep.orchestrator.analysis.transcript import Passage
from evalsweep.orchestrator.errors import EvalsError, not_found, usage
from evalsweep.orchestrator.escaping import plain
from evalsweep.orchestrator.labels.files import Label
from evalsweep.orchestrator.records.cases import Case, digest
from evalsweep.orchestrator.records.results import Result, Score
from evalsweep.orchestrator.store import journal, transcripts
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.store.tally import ERROR, FAIL, PASS, UNSCORED
from evalsweep.orchestrator.templates import fold

FAILED, PASSED, NO_VERDICT = range(3)  # what the scorers said of an output
Served = dict[int, tuple[Label, ...]]  # the labels of each trial that has any


class BlindResult(Struct, omit_defaults=True, kw_only=True):
    """A result as its labeller sees it: with no score, reason, model or prompt."""

    trial: int
    key: str  # names the case and the output in a form that no spreadsheet changes
    case: str
    repeat: int
    input: dict[str, str]  # the variables that the output answers
    expected: str | None
    output: str
    transcript: list[Passage] = []  # with the context, where there was more to the trial than one reply


class RunOutputs:
    """The outputs of one run, by trial number. It reads the journal only for those that it is asked about."""

    def __init__(self, state: SweepState, run: str) -> None:
        self.id, self.sweep, self.plan, self.repeat = run, state.sweep, state.plan, state.plan.repeat
        self.tally, self._result_at = state.tallies[run], state.result_at[run]
        self.use_case = self.plan.use_cases[self.tally.run.use_case]
        self._hashes = array("Q", [0]) * len(self._result_at)
        self._input_hashes: defaultdict[tuple[str, ...], array[int]] = defaultdict(
            lambda: array("Q", [0]) * self.use_case.cases
        )
        self._verdicts: dict[str, bytes] = {}

    @cached_property
    def ids(self) -> list[str]:
        return [case.id for _, case in self.sweep.cases(self.tally.run.use_case)]

    @cached_property
    def positions(self) -> dict[str, int]:
        return {case: position for position, case in enumerate(self.ids)}

    @cached_property
    def inputs(self) -> RunInputs:
        return RunInputs(self.sweep, self.plan, self.tally.run)

    @property
    def column(self) -> str | None:
        """The folded name of the cases' column that the outputs were recorded in, if no model was asked for them."""
        run = self.tally.run
        return (
            None
            if run.prompt in self.use_case.prompts
            else outputs_column(run) or fold(self.plan.models[run.model].model)
        )

    @cached_property
    def trials(self) -> "array[int]":
        """Those that have an output. A failed call has none, but a result whose judge broke does."""
        errors = (trial for trial, status in enumerate(self.tally.status) if status == ERROR)
        answered = {entry.trial for entry in self.scored(errors) if entry.result.output is not None}
        statuses = enumerate(self.tally.status)
        return array("q", (at for at, status in statuses if status in (PASS, FAIL, UNSCORED) or at in answered))

    def scored(self, trials: Iterable[int]) -> Iterator[journal.Scored]:
        offsets = (self._result_at[trial] for trial in trials)
        return journal.results_at(self.sweep.journal, offsets)

    def cases(self, trials: Iterable[int]) -> Iterator[Case]:
        return (case for _, case in self.sweep.cases(self.tally.run.use_case, (at // self.repeat for at in trials)))

    def case_id(self, trial: int) -> str:
        return self.ids[trial // self.repeat]

    def repeats_of(self, case: str) -> list[int]:
        """The case's trials that have a result."""
        if (position := self.positions.get(case)) is None:
            return []
        return [at for at in range(position * self.repeat, (position + 1) * self.repeat) if self._result_at[at]]

    def hashes(self, trials: Sequence[int]) -> list[int]:
        """Of each trial's output, or 0 where it has none."""
        for entry in self.scored([trial for trial in trials if not self._hashes[trial] and self._result_at[trial]]):
            self._hashes[entry.trial] = _output_hash(entry)
        return [self._hashes[trial] for trial in trials]

    def identities(self, trials: Sequence[int]) -> list[tuple[str, str]]:
        """Each trial's case and the hash of its output, as a label has them. Repeats may have the same."""
        return [(self.case_id(at), f"{found:016x}") for at, found in zip(trials, self.hashes(trials), strict=True)]

    def find(self, case: str, repeat: int | None) -> int:
        """The trial that is meant. The repeat may be left out if all have the same output."""
        if case not in self.positions:
            raise not_found("test case", case, self.ids[:5000], f"See `evals query results --run {self.id}`.")
        trials = [at for at in self.repeats_of(case) if repeat in (None, at % self.repeat)]
        outputs = {found: at for at, found in zip(trials, self.hashes(trials), strict=True) if found}
        if not outputs:
            which = f"case '{case}'" + f", repeat {repeat}" * (repeat is not None)
            advice = f"Leave it out. Repeats are counted from 0; see `evals query results --run {self.id}`."
            raise EvalsError("no_output", f"Run {self.id} has no output for {which}.", advice)
        if len(outputs) > 1:
            raise usage(f"The repeats of case '{case}' have different outputs.", "Say which `repeat` is meant.")
        return outputs.popitem()[1]

    def serving(self, labels: Iterable[Label]) -> Served:
        """By trial, each labeller's latest label of that output, unless the case has asked something else since."""
        known = [label for label in labels if label.case in self.positions]
        for label in known:
            label.case = self.ids[self.positions[label.case]]  # the same text, kept in memory once
        self.hashes([trial for case in dict.fromkeys(label.case for label in known) for trial in self.repeats_of(case)])
        self._hash_inputs(known)
        found: Served = {}
        for label in known:
            if f"{self._input_hashes[label.columns][self.positions[label.case]]:012x}" == label.input_hash:
                for trial in self.repeats_of(label.case):
                    if self._hashes[trial] and f"{self._hashes[trial]:016x}" == label.output_hash:
                        found[trial] = (*(one for one in found.get(trial, ()) if not one.is_by(label.by)), label)
        return found

    def _hash_inputs(self, labels: list[Label]) -> None:
        unknown = [label for label in labels if not self._input_hashes[label.columns][self.positions[label.case]]]
        cases = self.sweep.cases(self.tally.run.use_case, (self.positions[label.case] for label in unknown))
        for label, (position, case) in zip(unknown, cases, strict=False):
            self._input_hashes[label.columns][position] = int(case.narrowed(label.columns).question(), 16)

    def verdicts(self, scorer: str | None = None) -> bytes:
        """For each trial FAILED, PASSED or NO_VERDICT: by one scorer, or by all together as its status says."""
        if scorer is None:
            said = {PASS: PASSED, FAIL: FAILED}
            return bytes(self.tally.status.translate(bytes(said.get(status, NO_VERDICT) for status in range(256))))
        if scorer not in self._verdicts:
            verdicts, names = bytearray([NO_VERDICT]) * len(self._hashes), set[str]()
            for entry in self.scored(self.trials):
                names.update(name for score in entry.result.scores for name in (score.name, score.counts_as) if name)
                passes = [score.passed for score in entry.result.scores if is_from(score, scorer)]
                if passes and None not in passes:
                    verdicts[entry.trial] = PASSED if all(passes) else FAILED
            if scorer not in names:
                raise not_found("scorer", scorer, names, f"Name a scorer of run {self.id}, or leave --scorer out.")
            self._verdicts[scorer] = bytes(verdicts)
        return self._verdicts[scorer]

    def ranked(self, seed: str) -> tuple["array[int]", "array[int]"]:
        """The trials in a random order, and their ranks. A rank depends on the case's id and the repeat alone, so a
        result keeps it when the run is resumed or rescored."""
        names = (f"{seed} {trial % self.repeat} {self.case_id(trial)}".encode() for trial in self.trials)
        ranks = array("q", (int.from_bytes(hashlib.blake2b(name, digest_size=6).digest()) for name in names))
        order = sorted(range(len(ranks)), key=ranks.__getitem__)
        return array("q", (self.trials[at] for at in order)), array("q", (ranks[at] for at in order))

    def keys(self, trials: Sequence[int]) -> Iterator[str]:
        for case, found in zip(self.cases(trials), self.hashes(trials), strict=True):
            yield key_of(case.id, self.inputs.question(case)[1], f"{found:016x}")

    def blind(self, trials: Sequence[int]) -> Iterator[BlindResult]:
        for entry, case, key in zip(self.scored(trials), self.cases(trials), self.keys(trials), strict=True):
            result = entry.result
            shown = {name: plain(case.written.get(name, case.vars[name])) for name in self.inputs.question(case)[0]}
            yield BlindResult(
                trial=entry.trial,
                key=key,
                case=case.id,
                repeat=result.repeat,
                input=shown,
                expected=case.expected,
                output=said(result),
                transcript=self._passages(case, entry),
            )

    def _passages(self, case: Case, entry: journal.Scored) -> list[Passage]:
        """Without the prompt's messages and the metadata, which may tell what made the output."""
        if not (entry.trace or entry.result.tool_calls):
            return []
        trial = transcripts.trial_view(self.plan, case, entry) | {"messages": _steps(entry), "metadata": None}
        return transcript.of_trial(trial, entry.trace.state if entry.trace else [])


def key_of(case: str, input_hash: str, output_hash: str) -> str:
    """The letter keeps a spreadsheet from taking it for a number."""
    return f"k{digest([case, input_hash, output_hash])}"


def is_from(score: Score, scorer: str | None) -> bool:
    """With no scorer named, whether the score has a say in its result's status."""
    return score.part_of is None if scorer is None else scorer in (score.name, score.counts_as)


def said(result: Result) -> str:
    return result.output or (f"Refused: {result.refusal}" if result.refusal else "")


def _steps(entry: journal.Scored) -> list[dict[str, object]]:
    return entry.trace.messages if entry.trace and len(entry.trace.messages) > 1 else []


def _output_hash(entry: journal.Scored) -> int:
    """Two trials that end in "Done." after doing different things have different outputs."""
    result, trace = entry.result, entry.trace
    if result.output is None:
        return 0
    turns = [[message.get("role"), message.get("content")] for message in _steps(entry)]
    calls = [call.without_id() for call in result.tool_calls]
    more = [result.refusal, calls, turns, trace and trace.state, trace and trace.context]
    return int(digest([result.output, *(part or None for part in more)] if any(more) else result.output, 16), 16)
