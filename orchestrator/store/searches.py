"""Where searches for a better prompt are kept.

A search's folder is a sweep's, whose plan gains a run for each candidate. It lies apart from the sweeps, so that its
many part runs on dev cases stay out of queries, rankings and baselines.
"""

from pathlib import Path

from evalsweep.orchestrator.files import move
from evalsweep.orchestrator.store.folders import SweepFolder

REFLECTING = "reflection"  # the id of a run that has no trials, and holds the reflecting model's replies as a judge's


def _parent(root: Path) -> Path:
    return root / ".evals" / "searches"


def folder(root: Path, search_id: str) -> SweepFolder:
    return SweepFolder(root, search_id, _parent(root) / search_id)


def stored(root: Path) -> list[SweepFolder]:
    return [folder(root, path.parent.name) for path in _parent(root).glob("[!.]*/plan.json")]


def idle_before(root: Path, moment: str) -> list[SweepFolder]:
    return [search for search in stored(root) if search.plan.started_at < moment and not search.is_running()]


def publish(draft: SweepFolder, search: SweepFolder) -> None:
    _parent(draft.root).mkdir(exist_ok=True)
    move(draft.folder, search.folder)
