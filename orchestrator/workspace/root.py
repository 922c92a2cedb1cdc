"""Where the workspace is, and which paths inside it a name may stand for."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from evalsweep.orchestrator.errors import EvalsError, not_found
from evalsweep.orchestrator.files import store_folder, write_atomic

SETTINGS_FILE = "evals.yaml"
DEVICE_NAME = re.compile(r"(con|prn|aux|nul|com[0-9]|lpt[0-9])(\..*)?", re.IGNORECASE)  # no file's, on Windows
_NAME = re.compile(r"\w(?:[\w .+@=-]{0,98}[\w+@=-])?")
_LEFTOVER = re.compile(r"(\.|~\$).*|.*(~|\.bak|\.orig)|thumbs\.db|desktop\.ini", re.IGNORECASE)
_PRIVATE = re.compile(r"(.*/)?\..*|.*\.env|evals\.yaml|adapters/.*", re.IGNORECASE | re.DOTALL)


def checked_name(kind: str, name: str) -> str:
    """A name that is one ordinary file name on every system."""
    if not _NAME.fullmatch(name) or DEVICE_NAME.fullmatch(name) or len(name.encode()) > 200:
        advice = "Use up to 100 letters, digits, dots, dashes and underscores, starting with a letter or digit."
        raise EvalsError("invalid_name", f"{name!r} can't be the name of a {kind}.", advice)
    return name


def visible(folder: Path) -> list[Path]:
    """A folder's entries in name order, without hidden files and editors' and Excel's leftovers."""
    entries = sorted(folder.iterdir()) if folder.is_dir() else []
    return [path for path in entries if not is_leftover(path)]


def is_leftover(path: Path) -> bool:
    return bool(_LEFTOVER.fullmatch(path.name)) or path.name == "README.md"


def check_unlike(kind: str, name: str, others: Iterable[str]) -> None:
    """Names that differ only in letter case are one file on Windows and macOS."""
    if twin := next((other for other in others if other != name and other.casefold() == name.casefold()), None):
        message = f"The {kind} '{twin}' differs from '{name}' only in letter case."
        raise EvalsError("invalid_name", message, f"Use '{twin}', or another name.", alternatives=[twin])


@dataclass(frozen=True)
class Workspace:
    """The folder that holds a user's files. Every edit goes through it, so that none lands outside."""

    root: Path
    dry_run: bool = False  # edits are checked and reported, but not made
    runs_code: bool = True  # without it, cases that a function yields can't be read

    @classmethod
    def find(cls, given: str | None, dry_run: bool = False, upward: bool = True) -> "Workspace":
        if chosen := given or os.environ.get("EVALS_WORKSPACE"):
            return cls(Path(chosen).expanduser().resolve(), dry_run)
        here = Path.cwd()
        return cls(next((p for p in (here, *here.parents) if upward and (p / SETTINGS_FILE).is_file()), here), dry_run)

    def name_of(self, path: Path) -> str:
        return path.relative_to(self.root if path.is_relative_to(self.root) else self._real_root).as_posix()

    @cached_property
    def _real_root(self) -> Path:
        return self.root.resolve()

    def _inside(self, path: Path, name: str | None = None) -> Path:
        """Where a path leads once links are followed, which must be in the workspace."""
        if not (real := Path(os.path.realpath(path))).is_relative_to(self._real_root):
            message = f"{name or self.name_of(path)} leads out of the workspace."
            advice = "Copy it into the workspace, or name a --workspace that holds it."
            raise EvalsError("outside_workspace", message, advice)
        return real

    def data_file(self, path: Path, name: str | None = None) -> Path:
        """For what may be sent to a model: it is in the workspace, and not where keys and runs are kept."""
        real = self._inside(path, name)
        if _PRIVATE.fullmatch(real.relative_to(self._real_root).as_posix()):
            message = f"{name or self.name_of(path)} is a hidden or settings file, which may hold secrets."
            raise EvalsError("outside_workspace", message, "Put the text in an ordinary file, such as docs/a.txt.")
        return real

    def use_cases(self) -> list[str]:
        """A folder with nothing but labels is none: those are of cases that were handed to the API, or imported."""
        folders = (path for path in visible(self.root / "use-cases") if path.is_dir())
        return [path.name for path in folders if os.listdir(path) != ["labels"]]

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
        real = self._inside(path)
        if not self.dry_run:
            write_atomic(real, content)

    def rewrite(self, path: Path, text: str) -> None:
        """Keeps the file's line ends and its byte-order mark, without which Excel misreads a CSV."""
        if path.exists():
            with path.open(encoding="utf-8", newline="") as file:
                first = file.readline()
            ending = first[len(first.rstrip("\r\n")) :] or "\n"
            text = "\ufeff" * first.startswith("\ufeff") + text.replace("\n", ending)
        self.write(path, text)

    def remove(self, path: Path) -> None:
        self._inside(path.parent)
        if self.dry_run:
            return
        if path.is_dir() and not path.is_symlink():
            import shutil

            shutil.rmtree(path)
        else:
            path.unlink()
