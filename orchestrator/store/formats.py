"""The version that every stored file carries."""

import msgspec

from evalsweep.orchestrator.errors import EvalsError

FORMAT = 1


class Header(msgspec.Struct):
    """What every stored file starts with."""

    format: int


HEADER_LINE = msgspec.json.encode(Header(FORMAT)) + b"\n"


def check(document: bytes, path: str) -> None:
    """`document` is a JSON object with a `format`: a whole file, or the first line of one."""
    try:
        found = msgspec.json.decode(document, type=Header).format
    except msgspec.DecodeError:
        raise damaged(path) from None
    if found > FORMAT:
        message = f"{path} has format {found}, and this version of evals reads up to format {FORMAT}."
        raise EvalsError("newer_format", message, "Upgrade evalsweep. The file was left untouched.", path=path)


def damaged(path: str) -> EvalsError:
    advice = "Restore it from a copy, or remove it with `evals sweep delete`."
    return EvalsError("damaged_file", f"{path} is damaged or missing.", advice, path=path)
