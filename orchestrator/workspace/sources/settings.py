"""`sources` and `examples`, as config.yaml spells them."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.workspace.formats.data_paths import DataPath
from evalsweep.providers.records import Positive

MOST_EXAMPLES = 10_000


class DataFile(Struct, omit_defaults=True, kw_only=True):
    """Which files to read, and how."""

    path: list[str] = []  # from the workspace; each may be a glob
    format: Literal["jsonl", "json", "yaml", "csv", "tsv", "xlsx", "parquet"] | None = None  # else by the file's name
    header: list[str] = []  # for a table that has none
    quoting: bool = True
    rows: str | None = None  # a JMESPath

    def __post_init__(self) -> None:
        try:
            if self.rows is not None:
                DataPath(self.rows)
        except EvalsError as error:
            raise ValueError(f"{error} {error.suggestion}") from None
        if not all(name.strip() for name in self.header):
            raise ValueError("A name under `header` is blank.")
        if len(self.header) == 1 and (self.header[0].lower() in ("true", "false", "none") or "," in self.header[0]):
            raise ValueError("`header` lists the columns of a table that has no header, as in [question, expected].")


class Join(DataFile, kw_only=True):
    """Files that hold more columns for a source's rows."""

    by: str | None = None  # the column that both have; by default the id's
    name: str | None = None  # puts what is joined in one column of this name

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.path:
            raise ValueError("A `join` needs a `path`.")


class Source(DataFile, kw_only=True):
    """Files, or a function, that give rows."""

    function: str | None = None
    python: str | None = None
    timeout: Positive | None = None  # seconds for the function's next rows
    tag: Literal["file", "wildcard"] | None = None
    tags: list[str] = []
    join: list[str | Join] = []
    collect: list[str] = []  # rows that share an id become one, with a list in each of these columns

    def __post_init__(self) -> None:
        super().__post_init__()
        if bool(self.path) == bool(self.function):
            raise ValueError("A source has either `path` or `function`.")
        if self.function and (self.format or self.header or self.tag or not self.quoting):
            raise ValueError("`format`, `header`, `quoting` and `tag` are for a source with a `path`.")
        if self.path and (self.python or self.timeout):
            raise ValueError("`python` and `timeout` are for a source with a `function`.")
        if self.tag == "wildcard" and not all("*" in path for path in self.path):
            raise ValueError("`tag: wildcard` needs a `*` in `path`.")

    def joins(self) -> list[Join]:
        return [Join(path=[one]) if isinstance(one, str) else one for one in self.join]


class ExampleSource(Source, kw_only=True):
    """Where the few-shot examples come from, and which of them a case is given."""

    count: Annotated[int, Meta(ge=1, le=MOST_EXAMPLES)] | None = None
    same_tag: bool = False
