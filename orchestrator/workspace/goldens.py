"""golden/ID.md, which wins over a case's own `expected`."""

import re
from pathlib import Path
from urllib.parse import quote, unquote

from orchestrator.errors import EvalsError
from orchestrator.workspace.config import UseCase
from orchestrator.workspace.parsing import read_text, reading
from orchestrator.workspace.root import visible


def path_of(use_case: UseCase, case_id: str) -> Path:
    """An id such as `HumanEval/0` is percent-encoded, so that it stays one file name."""
    unsafe = r'^[.~]|[%/\\:*?"<>|\x00-\x1f]'
    name = re.sub(unsafe, lambda found: f"%{ord(found[0]):02X}", case_id)
    if len(quote(name)) > 750 or len(name.encode()) > 240:
        advice = "Shorten the id, or put the golden in the case's `expected`."
        raise EvalsError("invalid_name", "This id is too long for a file name.", advice)
    return use_case.folder / "golden" / f"{name}.md"


def files(use_case: UseCase) -> dict[str, Path]:
    paths = visible(use_case.folder / "golden")
    return {unquote(path.stem): path for path in paths if path.suffix.lower() == ".md"}


def read(use_case: UseCase, path: Path) -> str:
    with reading(use_case.workspace.name_of(path)):
        return read_text(path).removesuffix("\n")
