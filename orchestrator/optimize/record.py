"""What a search has settled, beside its plan and journal."""

import msgspec
from msgspec import Struct

from evalsweep.orchestrator.files import write_atomic
from evalsweep.orchestrator.optimize.allowance import Sizes
from evalsweep.orchestrator.store import formats
from evalsweep.orchestrator.store.folders import SweepFolder

FILE = "search.json"


class SearchEnd(Struct):
    """How the search ended."""

    text: str | None  # of the best candidate, if any beat the first prompt
    dev_scores: tuple[float, float] | None  # the first prompt's and that candidate's
    proposals: int
    refused: int
    why: str  # it stopped


class SearchRecord(Struct, omit_defaults=True):
    """The fields are set in this order."""

    format: int
    sizes: Sizes | None = None
    choice: SearchEnd | None = None
    test_sweep: str | None = None
    test_had_errors: bool = False  # too many for a verdict, so they get one more try
    finished_under: tuple[int | None, float | None] | None = None  # the caps on calls and dollars

    def save(self, search: SweepFolder) -> None:
        write_atomic(search.folder / FILE, msgspec.json.encode(self))


def read_record(search: SweepFolder) -> SearchRecord:
    path = search.folder / FILE
    try:
        formats.check(content := path.read_bytes(), str(path), formats.NEWEST)
        return msgspec.json.decode(content, type=SearchRecord)
    except FileNotFoundError:
        return SearchRecord(formats.FORMAT_2)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise formats.damaged(str(path)) from None
