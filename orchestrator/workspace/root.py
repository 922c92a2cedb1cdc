"""Where the workspace is, and which paths inside it a name may stand for."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.errors import EvalsError, not_found
from orchestrator.files import store_folder, write_atomic

SETTINGS_FILE = "evals.yaml"
_NAME = re.compile(r"\w(?:[\w .+@=-]{0,98}[\w+@=-])?")


def checked_name(kind: str, name: str) -> str:
    """A name that is one ordinary file name on every system."""
    if not _NAME.fullmatch(name) or len(name.encode()) > 200:
        advice = "Use up to 100 letters, digits, dots, dashes and underscores, starting with a letter or digit."
        raise EvalsError("invalid_name", f"{name!r} can't be the name of a {kind}.", advice)
    return name


def visible(folder: Path) -> list[Path]:
    """A folder's entries in name order, without hidden files and editors' and Excel's leftovers."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in entries if not path.name.startswith((".", "~$")) and not path.name.endswith("~")]


@dataclass(frozen=True)
class Workspace:
    root: Path
    dry_run: bool = False  # edits are checked and reported, but not made

    @classmethod
    def find(cls, given: str | None, dry_run: bool = False, upward: bool = True) -> "Workspace":
        if chosen := given or os.environ.get("EVALS_WORKSPACE"):
            return cls(Path(chosen).expanduser().resolve(), dry_run)
        here = Path.cwd()
        return cls(next((p for p in (here, *here.parents) if upward and (p / SETTINGS_FILE).is_file()), here), dry_run)

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root).as_posix()

    def use_cases(self) -> list[str]:
        return [path.name for path in visible(self.root / "use-cases") if path.is_dir()]

    def only_use_case(self) -> str:
        known = self.use_cases()
        if len(known) == 1:
            return known[0]
        advice = f"Add `--use-case {known[0]}`." if known else "Run `evals use-case create --name NAME`."
        raise EvalsError("usage", "Say which use case is meant.", advice, alternatives=known[:10])

    def use_case(self, name: str) -> Path:
        """The folder of a use case that exists."""
        if name not in (known := self.use_cases()):
            advice = "See `evals use-case list`." if known else "Run `evals use-case create --name NAME`."
            raise not_found("use case", name, known, advice)
        return self.root / "use-cases" / name

    @contextmanager
    def editing(self) -> Iterator[None]:
        """Held from reading a file to writing it, so that two commands at once lose nothing."""
        if self.dry_run:
            yield
            return
        from filelock import FileLock

        with FileLock(store_folder(self.root) / "edit.lock"):
            yield

    def write(self, path: Path, content: str | bytes) -> None:
        if not self.dry_run:
            write_atomic(path, content)

    def remove(self, path: Path) -> None:
        if self.dry_run:
            return
        if path.is_dir() and not path.is_symlink():
            import shutil

            shutil.rmtree(path)
        else:
            path.unlink()
