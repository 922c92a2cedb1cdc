"""The outputs that were drawn from some runs, mixed into one queue so that a labeller can't tell whose each is."""

from msgspec import Struct
from msgspec.structs import replace

from evalsweep.orchestrator.errors import not_found, usage
from evalsweep.orchestrator.labels.files import PassOrFail, labeller
from evalsweep.orchestrator.labels.labelling import Labelling, NewLabel
from evalsweep.orchestrator.records.cases import digest
from evalsweep.orchestrator.reports.page_data import Asked, CaseViews, TrialView
from evalsweep.orchestrator.reports.run_set import RunSet
from evalsweep.orchestrator.workspace.root import Workspace

MOST_DRAWN = 1000  # from each run at a time


class Queued(Struct, omit_defaults=True):
    """A drawn output, with the label that this labeller has given it."""

    run: str
    trial: int
    label: PassOrFail | None = None
    note: str = ""


class BlindView(Struct):
    """An output as its labeller sees it: with no score, reason, cost, model or prompt."""

    case: str
    asked: Asked
    trial: TrialView


class LabelQueue:
    """Draws, shows and labels the outputs of one use case's runs."""

    def __init__(self, workspace: Workspace, runs: RunSet) -> None:
        self.labellings = {one.id: Labelling(workspace, runs.store, one.id, one.suite.report.state) for one in runs.own}

    def of_run(self, run: str) -> Labelling:
        if run not in self.labellings:
            raise not_found("run", run, self.labellings, "Reload the page.")
        return self.labellings[run]

    def queue(self, by: str) -> list[Queued]:
        """Each run's draw keeps its own order, so that a labeller who stops early has still labelled a fair sample."""
        places = []
        for run, labelling in self.labellings.items():
            labels = labelling.labels(labeller(by))
            for place, trial in enumerate(labelling.drawn()):
                given = next(iter(labels.get(trial, ())), None)
                queued = Queued(run, trial, given.label, given.note) if given else Queued(run, trial)
                places.append(((place, digest([run, trial])), queued))
        return [queued for _, queued in sorted(places, key=lambda pair: pair[0])]

    def draw(self, count: int, by: str) -> list[Queued]:
        """Adds `count` outputs of each run that has any."""
        if not 0 < count <= MOST_DRAWN:
            raise usage(f"A draw takes from 1 to {MOST_DRAWN:,} outputs of each run.", "Draw again when they are done.")
        waiting = [one.run for one in self.queue(by) if not one.label]
        answered = {run: labelling for run, labelling in self.labellings.items() if labelling.outputs.trials}
        for run, labelling in (answered or self.labellings).items():  # with none, the draw says so
            labelling.draw(count + waiting.count(run), by)
        return self.queue(by)

    def blind(self, run: str, trial: int) -> BlindView:
        outputs = self.of_run(run).outputs
        if not (0 <= trial < len(outputs.tally.status) and outputs.hashes([trial])[0]):
            raise not_found("output", str(trial), [], "Reload the page.")
        (result,), (case,) = outputs.blind([trial]), outputs.cases([trial])
        asked = CaseViews.for_one_case().asked(replace(case, meta={}).narrowed([*result.input, *case.images]))
        return BlindView(case.id, asked, TrialView("", output=result.output, passages=result.transcript))

    def save(self, run: str, trial: int, by: str, label: PassOrFail | None, note: str) -> list[Queued]:
        """With no `label`, it takes the labeller's back."""
        if label:
            self.of_run(run).save([NewLabel(trial, label, note.strip())], by, from_draw=True)
        else:
            self.of_run(run).undo(trial, labeller(by))
        return self.queue(by)
