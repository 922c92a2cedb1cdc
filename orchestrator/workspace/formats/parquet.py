"""Reads the rows of a Parquet file, a few at a time."""

import math
from collections.abc import Iterator
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow
from pyarrow.parquet import ParquetFile

from evalsweep.orchestrator.conversion import Plain
from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.workspace.formats import gzipped, limits
from evalsweep.orchestrator.workspace.formats.tables import Row

_SPLIT = "Split it, or write it as .jsonl, which may be of any size."


def rows(path: Path) -> Iterator[Row]:
    """A row's `line` is its number."""
    with gzipped.seekable(path) as file:
        usual = pyarrow.default_memory_pool()
        pyarrow.set_memory_pool(pyarrow.system_memory_pool())  # the usual one keeps 20 MB more, for the whole run
        try:
            yield from _rows(ParquetFile(file, buffer_size=1 << 20, pre_buffer=False))
        except (pyarrow.ArrowException, OSError, ValueError, KeyError, OverflowError) as error:
            message = f"The file is not Parquet, or is damaged: {str(error)[:160]}"
            raise EvalsError("invalid_table", message, "Fetch or write it again.") from None
        finally:
            pyarrow.set_memory_pool(usual)


def _rows(file: Any) -> Iterator[Row]:
    groups = [file.metadata.row_group(number) for number in range(file.num_row_groups)]
    if sum(group.total_byte_size for group in groups) > limits.UNPACKED or file.metadata.num_rows > limits.ROWS:
        message = f"Unpacked, the file is over the limit of {limits.UNPACKED // 10**6} MB or {limits.ROWS:,} rows."
        raise EvalsError(limits.CODE, message, _SPLIT)
    if any(group.total_byte_size > limits.CASE * group.num_rows > 0 for group in groups):
        raise limits.case_too_large()
    names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]  # pandas' row numbers
    if len(set(names)) < len(names):
        raise EvalsError("invalid_table", "Two columns have the same name.", "Rename one.")
    # A repeated value is stored once, so each row of a batch may be nearly as large as its whole group.
    largest = max((group.total_byte_size for group in groups), default=0)
    size = number = 0
    for batch in file.iter_batches(max(4, min(256, limits.CASE // (largest + 1))), columns=names, use_threads=False):
        if (size := size + batch.nbytes) > limits.UNPACKED:
            raise limits.too_large("Unpacked, the file", limits.UNPACKED, _SPLIT)
        for at in range(len(batch)) if batch.nbytes > limits.CASE else ():
            if batch.slice(at, 1).nbytes > limits.CASE:
                raise limits.case_too_large(number + at + 1)
        columns = [_values(name, column) for name, column in zip(names, batch.columns, strict=True)]
        for values in zip(*columns, strict=True):
            yield Row(dict(zip(names, values, strict=True)), number := number + 1)


def _values(name: str, column: Any) -> list[Any]:
    if pyarrow.types.is_float32(column.type):  # or 0.1 would be 0.10000000149011612
        column = column.cast(pyarrow.string()).cast(pyarrow.float64())
    try:
        return [_plain(value) for value in column.to_pylist(maps_as_pydicts="strict")]
    except UnicodeDecodeError:
        advice = "Read the file in a source's `function`, which can leave that column out or save its images as files."
        raise EvalsError("invalid_table", f"The column '{name}' holds bytes that are not text.", advice) from None


def _plain(value: Any) -> Any:
    """As the same value would be read from JSON. NaN is how pandas spells a blank."""
    match value:
        case None | str() | int():
            return value
        case float():
            return None if math.isnan(value) else Plain(value)
        case Decimal():
            return Plain(f"{value:f}")
        case list():
            return [_plain(item) for item in value]
        case dict():
            return {str(key): _plain(item) for key, item in value.items()}
        case bytes():
            return value.decode()
    return value.isoformat() if hasattr(value, "isoformat") else str(value)
