"""golden/ID.md, which wins over a case's own `expected`."""

import re
from collections.abc import Container
from pathlib import Path
from urllib.parse import unquote

from evalsweep.orchestrator.errors import EvalsError
from evalsweep.orchestrator.workspace.config import UseCase
from evalsweep.orchestrator.workspace.formats.parsing import read_text, reading
from evalsweep.orchestrator.workspace.root import DEVICE_NAME, visible

_UNSAFE = r'^[.~]|[%/\\:*?"<>|\x00-\x1f]'


def path_of(use_case: UseCase, case_id: str, taken: Container[str]) -> Path:
    """Where a new golden goes. An id such as `HumanEval/0` is percent-encoded, so that it stays one file name.
    So is one that is `taken` in lower case, as `A` and `a` are one file on Windows and macOS."""
    is_special = DEVICE_NAME.fullmatch(case_id) or case_id == "README" or case_id.casefold() in taken
    unsafe = rf"{_UNSAFE}|[^\W\d_]" if is_special else _UNSAFE
    name = re.sub(unsafe, lambda found: "".join(f"%{byte:02X}" for byte in found[0].encode()), case_id)
    if len(name.encode()) > 240:
        advice = "Shorten the id, or put the golden in the case's `expected`."
        raise EvalsError("invalid_name", f"The id '{case_id[:40]}…' is too long for a file name.", advice)
    return use_case.folder / "golden" / f"{name}.md"


def files(use_case: UseCase) -> dict[str, Path]:
    found: dict[str, Path] = {}
    for path in visible(use_case.folder / "golden"):
        if path.suffix.lower() != ".md" or found.setdefault(unquote(path.stem), path) is not path:
            advice = "Keep one file for each case, named ID.md, and move all else out of golden/."
            name = use_case.workspace.name_of(path)
            raise EvalsError("unknown_format", f"{path.name} would not be read as a golden.", advice, path=name)
    return found


def read(use_case: UseCase, path: Path) -> str:
    with reading(use_case.workspace.name_of(path)):
        return read_text(use_case.workspace.data_file(path)).removesuffix("\n")
