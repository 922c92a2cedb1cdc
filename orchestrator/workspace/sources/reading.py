"""Turns a source into rows: file by file, or from its function, with what is joined to them."""

from collections.abc import Iterator
from contextlib import ExitStack, closing
from itertools import count
from pathlib import Path

from evalsweep.orchestrator.errors import EvalsError, from_code
from evalsweep.orchestrator.workspace.columns import Columns
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats import limits, readers
from evalsweep.orchestrator.workspace.formats.parsing import parse_json
from evalsweep.orchestrator.workspace.formats.tables import Row
from evalsweep.orchestrator.workspace.root import Workspace
from evalsweep.orchestrator.workspace.sources import collecting, files
from evalsweep.orchestrator.workspace.sources.files import SourceFile
from evalsweep.orchestrator.workspace.sources.joins import Joiner
from evalsweep.orchestrator.workspace.sources.settings import Source
from evalsweep.providers.secrets.keys import Keys
from evalsweep.providers.usercode import locate, pool
from evalsweep.providers.usercode.processes import CodeError, Launcher

TIMEOUT = 600.0  # seconds for a function's next rows, which may have to be downloaded first
MOST_ROWS = 1_000_000  # of a function, which may never end


def claimed_files(use_case: UseCase) -> set[Path]:
    """The files that the sources read. One that lies in cases/ is read in this way only."""
    claimed: set[Path] = set()
    read: set[tuple[Path, str | None]] = set()
    for position, source in enumerate(use_case.config.sources):
        with use_case.setting("sources", position):
            for file in files.matching(use_case.workspace, source.path):
                if (file, source.rows) in read:
                    message = f"Two sources read {use_case.workspace.name_of(file)}, so its cases would count twice."
                    raise EvalsError("invalid_config", message, "Narrow the `path` of one.")
                read.add((file, source.rows))
            claimed.update(*(files.matching(use_case.workspace, join.path) for join in source.joins()))
    return claimed | {file for file, _ in read}


def read(columns: Columns, source: Source) -> Iterator[SourceFile]:
    """Take each file's rows before asking for the next file."""
    with ExitStack() as stack:
        joiners = [stack.enter_context(closing(Joiner(columns, join))) for join in source.joins()]
        for joiner in joiners:
            joiner.load()
        whole = _files(columns, source)
        for found in collecting.collected(columns, whole, source.collect) if source.collect else whole:
            for joiner in joiners:
                found.rows = map(joiner.extend, found.rows)
            yield found
        for joiner in joiners:
            joiner.check_matches()


def _files(columns: Columns, source: Source) -> Iterator[SourceFile]:
    workspace = columns.use_case.workspace
    if source.function:
        rows = _yielded(workspace, source.function, source)
        file = workspace.root / Path(source.function.rpartition(":")[0])
        name = file if file.is_relative_to(workspace.root) else workspace.root / file.name
        yield SourceFile(name, readers.selected(rows, source.rows), source.tags)
        return
    for file, wildcard in files.matching(workspace, source.path).items():
        tags = {"file": [readers.stem_of(file)], "wildcard": [wildcard], None: []}[source.tag]
        yield SourceFile(file, _in_file(columns, source, file), [*filter(None, tags), *source.tags])


def _in_file(columns: Columns, source: Source, file: Path) -> Iterator[Row]:
    rows = files.rows(file, source, columns.clues)
    if first := next(rows, None):
        has_header = files.suffix_of(file, source) in readers.TABLES and not source.header
        if has_header and (doubt := columns.doubt_about_header(first.values)):
            advice = "If that row is a case, give the source `header: [NAME, ...]`. Else map its names under `columns`."
            raise EvalsError("invalid_table", f"In {file.name}, {doubt}", advice)
        yield first
        yield from rows


def _yielded(workspace: Workspace, function: str, source: Source) -> Iterator[Row]:
    if not workspace.runs_code:
        message = f"The use case's cases come from {function}, and the viewer runs none of your code."
        raise EvalsError("code_not_run", message, "Use the command line.")
    size, numbers = 0, count(1)
    try:
        locate.check_function(function, source.python, workspace.root)
        with closing(Launcher(workspace.root, Keys(workspace.root))) as launcher:
            for text in pool.yielded_by(launcher, function, source.python, source.timeout or TIMEOUT):
                number, size = next(numbers), size + len(text)
                if number > MOST_ROWS or size > limits.UNPACKED:
                    message = f"{function} yields over {MOST_ROWS:,} rows or {limits.UNPACKED // 10**6} MB."
                    raise EvalsError(limits.CODE, message, "Let it stop sooner, or write the rows to a .jsonl file.")
                if not isinstance(values := parse_json(text, number), dict):
                    message = f"Row {number} of {function} is {text[:40]}, not a dict."
                    raise EvalsError("invalid_case", message, "Yield each case as a dict, such as {'input': '...'}.")
                yield Row(values, number)
    except CodeError as error:
        raise from_code(error) from None
