"""The version that every stored file carries."""

import msgspec

from evalsweep.orchestrator.errors import EvalsError

# A file carries the lowest format that can hold it, so that an older version refuses only what it would misread.
FORMAT = 1
FORMAT_2 = 2  # a snapshot that refers to files, a search, and a plan or export with what docs/architecture.md lists
NEWEST = FORMAT_2  # for readers alone, so that a further format changes no file that this one can hold


class Header(msgspec.Struct):
    """What every stored file starts with."""

    format: int


HEADER_LINE = msgspec.json.encode(Header(FORMAT)) + b"\n"


def check(document: bytes, path: str, newest: int = FORMAT) -> int:
    """Returns the format of `document`, which is a whole JSON file or the first line of one."""
    try:
        found = msgspec.json.decode(document, type=Header).format
    except msgspec.DecodeError:
        raise damaged(path) from None
    if found > newest:
        message = f"{path} has format {found}, and this version of evals reads up to format {newest}."
        raise EvalsError("newer_format", message, "Upgrade evalsweep. The file was left untouched.", path=path)
    return found


def damaged(path: str) -> EvalsError:
    advice = "Restore it from a copy, or remove it with `evals sweep delete --id SWEEP`."
    return EvalsError("damaged_file", f"{path} is damaged or missing.", advice, path=path)
