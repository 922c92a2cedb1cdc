"""The most that an input may hold. Each is far above real use, and keeps a bad file from filling the memory."""

from evalsweep.orchestrator.errors import EvalsError

CASE = 32_000_000  # characters of one case with its files, and of a golden, a prompt or a settings file
DOCUMENT = 256_000_000  # a file that is read whole, a workbook unpacked, and all that YAML aliases stand for
UNPACKED = 2_000_000_000  # a gzipped or Parquet file, and all that a function yields
RATIO = 900  # how many times its own size a large gzipped file may unpack to; only a run of one byte comes near
ROWS = 10_000_000  # of a Parquet file, which stores any number of like rows in a few bytes
DEPTH = 64
CELLS = 2_000_000  # of a workbook
CODE = "limit_exceeded"


def too_large(what: str, most: int, advice: str, line: int | None = None) -> EvalsError:
    return EvalsError(CODE, f"{what} is over the limit of {most // 10**6} MB.", advice, line=line)


def case_too_large(line: int | None = None) -> EvalsError:
    return too_large("A case", CASE, "Shorten it, or split it into several.", line)


def too_deep(line: int | None = None) -> EvalsError:
    return EvalsError(CODE, f"A value is nested more than {DEPTH} levels deep.", "Flatten it.", line=line)
