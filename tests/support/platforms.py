"""What differs on Windows, and under Wine, where `make test-windows` runs."""

import ctypes
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

WINDOWS = sys.platform == "win32"
WINE = WINDOWS and hasattr(ctypes.windll.ntdll, "wine_get_version")
KILLED = 1 if WINDOWS else -9  # the exit status after `Popen.kill`
_PRINT_FILE = "import sys; sys.stdout.buffer.write(open(sys.argv[1] if sys.argv[1:] else 0, 'rb').read())"
CAT = [sys.executable, "-S", "-c", _PRINT_FILE] if WINDOWS else ["cat"]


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
