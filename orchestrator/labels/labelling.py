"""Labelling one run: drawing results at random, saving and deleting labels, and telling which are a fair sample."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from secrets import token_hex

from msgspec import Struct

from evalsweep.orchestrator.analysis import selection_bias
from evalsweep.orchestrator.analysis.identity import rescored_run
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.labels.files import LONGEST_NOTE, Draw, Label, LabelFiles, PassOrFail, labeller
from evalsweep.orchestrator.labels.outputs import RunOutputs, Served
from evalsweep.orchestrator.store.plan import now
from evalsweep.orchestrator.store.queries import Store
from evalsweep.orchestrator.store.state import SweepState
from evalsweep.orchestrator.workspace.root import Workspace

DENSE, LEAST_DENSE = 0.8, 10  # the share and the number of labels with which the start of a draw counts as labelled


class NewLabel(Struct):
    """A label to be saved for a trial."""

    trial: int
    label: PassOrFail
    note: str = ""


class Saved(Struct):
    """What saving did to one labeller's labels."""

    added: int
    replaced: int
    unchanged: int
    drawn: int  # how many of them were made for a random draw


@dataclass
class FairSample:
    """The drawn trials of a run, by what became of them."""

    labelled: set[int]
    skipped: set[int]  # passed over, perhaps for being hard, so their labels could be anything
    waiting: set[int]  # after the last that was labelled. The order is random, so leaving them out favours nothing.


class Labelling:
    """A stored run and the labels of its use case. Opening it reads the run's journal, so keep it while the run is
    unchanged. The label files are looked at anew by each method. Results are named by their trial numbers."""

    def __init__(self, workspace: Workspace, store: Store, run: str, state: SweepState | None = None) -> None:
        """`run` is any name that the store knows. With its sweep's `state`, it must be the id."""
        if state is None:
            summary = store.run(run)
            run, state = summary.id, SweepState(store.sweep_of(summary))
        self.workspace, self.store, self.outputs = workspace, store, RunOutputs(state, run)
        self.files = LabelFiles(workspace, self.outputs.use_case.name)
        self._ranked = lru_cache(self.outputs.ranked)
        self._others: dict[str, RunOutputs] = {}

    @cached_property
    def lineage(self) -> list[str]:
        """The run's id, and then those of the runs that it rescores, nearest first. The last may have been deleted."""
        if not (source := rescored_run(self.outputs.tally.run)):
            return [self.outputs.id]
        sources = (rescored_run(plan.run(run)) for run, plan in selection_bias.ancestors(self.store, source).items())
        return [self.outputs.id, source, *filter(None, sources)]

    def other_run(self, name: str) -> RunOutputs:
        if name not in self._others:
            summary = self.store.run(name)
            self._others[name] = RunOutputs(SweepState(self.store.sweep_of(summary)), summary.id)
        return self._others[name]

    def draws(self) -> list[tuple[str, Draw]]:
        """Those that count for this run, each with the run that it was made from."""
        return [(run, draw) for run in self.lineage for draw in self.files.draws(run)]

    def labels(self, by: str | None = None) -> Served:
        return self.outputs.serving(label for label in self.files.labels() if label.is_by(by))

    def listed(self, by: str | None = None, case: str | None = None, repeat: int | None = None) -> list[Label]:
        """Each once, by case."""
        served = (some for trial, some in self.labels(by).items() if repeat in (None, trial % self.outputs.repeat))
        labels = {id(label): label for some in served for label in some if case in (None, label.case)}
        return sorted(labels.values(), key=lambda label: label.case)

    def draw(self, count: int, by: str | None = None) -> list[int]:
        """The next `count` outputs to label, in a random order that is remembered. Those that were drawn before and
        have no label (or none `by` that labeller) come first. A count as large as the run takes all of it."""
        outputs = self.outputs
        if not outputs.trials:
            advice = f"See `evals query results --run {outputs.id}`."
            raise EvalsError("no_output", f"Run {outputs.id} has no output to label.", advice)
        with self.workspace.editing():
            owner, draw = next(iter(self.draws()), (outputs.id, Draw(token_hex(8), 0)))
            order, ranks = self._ranked(draw.seed)
            served = self.labels(by) if count < len(order) else {}
            done = {trial for trial, labels in served.items() if any(label.draw for label in labels)}
            chosen = list(islice((trial for trial in self._distinct(order) if trial not in done), count))
            last = ranks[order.index(chosen[-1]) if len(chosen) == count < len(order) else -1]
            if last > draw.last:
                self.files.remember(owner, Draw(draw.seed, last))
        return chosen

    def drawn(self) -> list[int]:
        """Every output that has been drawn, labelled or not, in the order for labelling."""
        return self.distinct([trial for _, draw in self.draws() for trial in self._trials_of(draw)])

    def _trials_of(self, draw: Draw) -> Sequence[int]:
        order, ranks = self._ranked(draw.seed)
        return order[: bisect_right(ranks, draw.last)]

    def distinct(self, trials: Sequence[int]) -> list[int]:
        """The first trial with each output, since one label serves all the repeats that gave it."""
        return list(self._distinct(trials))

    def _distinct(self, trials: Sequence[int]) -> Iterator[int]:
        if self.outputs.repeat == 1:
            yield from dict.fromkeys(trials)
            return
        seen = set()
        for start in range(0, len(trials), 256):
            some = trials[start : start + 256]
            for trial, identity in zip(some, self.outputs.identities(some), strict=True):
                if identity not in seen:
                    seen.add(identity)
                    yield trial

    def save(self, marks: Sequence[NewLabel], by: str, by_model: bool = False, from_draw: bool = False) -> Saved:
        """All or nothing. A labeller's new label of an output replaces their old one.

        `from_draw` says that the labeller was handed these results by `draw`, and did not choose them."""
        by, outputs, at = labeller(by), self.outputs, now()
        trials = [mark.trial for mark in marks]
        self._check(marks)
        with self.workspace.editing():
            before, seeds = self.labels(by), self._seeds() if from_draw else {}
            new: dict[tuple[str, str], Label] = {}
            counts = Saved(0, 0, 0, 0)
            for mark, case, identity in zip(marks, outputs.cases(trials), outputs.identities(trials), strict=True):
                old = next(iter(before.get(mark.trial, ())), None)
                columns, input_hash = outputs.inputs.question(case)
                draw = seeds.get(identity) or (old.draw if old else None)
                said = (mark.label, mark.note, by_model, draw)
                counts.drawn += identity in seeds
                if old and (old.label, old.note, old.by_model, old.draw) == said:
                    counts.unchanged += 1
                    continue
                counts.added, counts.replaced = counts.added + (not old), counts.replaced + bool(old)
                new[identity] = Label(
                    case=case.id,
                    output_hash=identity[1],
                    label=mark.label,
                    by=by,
                    by_model=by_model,
                    note=mark.note,
                    at=at,
                    input_hash=input_hash,
                    columns=columns,
                    draw=draw,
                )
            if new:
                replaced = [before[at][0] for at in trials if at in before and before[at][0].subject in new]
                self.files.put(by, list(new.values()), replaced)
        return counts

    def _check(self, marks: Sequence[NewLabel]) -> None:
        for mark in marks:
            if not (0 <= mark.trial < len(self.outputs.tally.status) and mark.label in ("pass", "fail")):
                raise EvalsError("invalid_label", "That is no label of a result.", "Label a result `pass` or `fail`.")
            if len(mark.note) > LONGEST_NOTE:
                message = f"The note on case '{self.outputs.case_id(mark.trial)}' is over {LONGEST_NOTE:,} characters."
                raise EvalsError("limit_exceeded", message, "Shorten it.")
        if not all(self.outputs.hashes([mark.trial for mark in marks])):
            raise EvalsError("no_output", "A result with no output can't be labelled.", "Leave it out.")

    def are_mostly_drawn(self, marks: Sequence[NewLabel]) -> bool:
        """Whether a file is the sheet of a draw, and not a choice of results of which a few happen to be in it."""
        drawn = self._seeds()
        return 2 * sum(one in drawn for one in self.outputs.identities([mark.trial for mark in marks])) >= len(marks)

    def _seeds(self) -> dict[tuple[str, str], str]:
        """The seed of the draw that each drawn output is in."""
        draws = (draw for _, draw in reversed(self.draws()))
        return {identity: draw.seed for draw in draws for identity in self.outputs.identities(self._trials_of(draw))}

    def undo(self, trial: int, by: str) -> int:
        """Deletes a labeller's label of a result. Returns how many that was: 1, or 0 if there was none."""
        with self.workspace.editing():
            labels = self.labels(by).get(trial, ())
            self.files.delete(labels)
        return len(labels)

    def fair_sample(self, served: Served) -> FairSample:
        """A label that was made for another reason counts too where its result was drawn, but only as far into the
        draw as labelling has come. Further on, the results that happen to have labels are no random sample."""
        drawn, reached = set[int](), set[int]()
        for _, draw in self.draws():
            trials = self._trials_of(draw)
            labelled = [trial for trial in trials if trial in served]
            made_for_it = [at for at in self._distinct(labelled) if any(one.draw == draw.seed for one in served[at])]
            reach = trials.index(made_for_it[-1]) + 1 if made_for_it else _dense_start(trials, served)
            while 0 < reach < len(trials) and trials[reach] in served:
                reach += 1
            drawn.update(trials)
            reached.update(trials[:reach])
        return FairSample(reached & served.keys(), reached - served.keys(), drawn - reached)


def _dense_start(trials: Sequence[int], served: Served) -> int:
    """The length of the longest start of a draw that is nearly all labelled, as by flags or from a column."""
    least, length = min(LEAST_DENSE, len(trials)), 0
    for count, place in enumerate((place for place, trial in enumerate(trials, 1) if trial in served), 1):
        length = place if count >= max(least, DENSE * place) else length
    return length
