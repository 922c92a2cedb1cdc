"""What differs on Windows, and under Wine, where `make test-windows` runs."""

import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

WINDOWS = sys.platform == "win32"
KILLED = 1 if WINDOWS else -9  # the exit status after `Popen.kill`


def not_on_windows(reason):
    return pytest.mark.skipif(WINDOWS, reason=f"Windows {reason}")


def _can_link():
    with tempfile.TemporaryDirectory() as folder, suppress(OSError):
        (link := Path(folder, "link")).symlink_to("target")
        return link.is_symlink()


needs_links = pytest.mark.skipif(not _can_link(), reason="Wine makes no symbolic link, and Windows needs a privilege")
needs_signals = not_on_windows("can't send a process a POSIX signal")
needs_rlimits = not_on_windows("has no resource limits")
needs_terminal = not_on_windows("has no pseudo-terminal")
needs_fork = not_on_windows("has no fork")
needs_sh = not_on_windows("has no sh")
