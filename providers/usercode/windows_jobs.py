"""Windows' way to end a child with all that it started: a job object, which also ends them if this process dies."""

import subprocess
import sys
import weakref
from collections.abc import Callable

if sys.platform == "win32":
    import ctypes
    from ctypes.wintypes import DWORD, HANDLE

    # Suspended, so that it starts nothing before it is in its job. In a group of its own, Ctrl-C passes it by.
    CREATION_FLAGS = 0x4 | subprocess.CREATE_NEW_PROCESS_GROUP
    _EXTENDED_LIMITS, _KILL_ON_CLOSE = 9, 0x2000

    class _Limits(ctypes.Structure):
        """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with no names for what is left at 0."""

        _fields_ = (
            ("times", ctypes.c_int64 * 2),
            ("flags", DWORD),
            ("rest", ctypes.c_size_t * (15 if ctypes.sizeof(HANDLE) == 8 else 23)),
        )

    _kernel = ctypes.WinDLL("kernel32", use_last_error=True)
    _kernel.CreateJobObjectW.restype = HANDLE

    def confine(process: subprocess.Popen[bytes]) -> Callable[[], object]:
        """Puts a suspended child in a job, and lets it run. Returns what kills the job."""
        job, limits = HANDLE(_kernel.CreateJobObjectW(None, None)), _Limits(flags=_KILL_ON_CLOSE)
        child = HANDLE(process._handle)  # type: ignore[attr-defined]
        if not (
            _kernel.SetInformationJobObject(job, _EXTENDED_LIMITS, ctypes.byref(limits), ctypes.sizeof(limits))
            and _kernel.AssignProcessToJobObject(job, child)
        ):
            error = ctypes.WinError(ctypes.get_last_error())
            _kill(job)
            with process:
                process.kill()
            raise error
        ctypes.WinDLL("ntdll").NtResumeProcess(child)
        return weakref.finalize(process, _kill, job)  # which runs once, however often it is called

    def _kill(job: HANDLE) -> None:
        _kernel.TerminateJobObject(job, 1)
        _kernel.CloseHandle(job)
