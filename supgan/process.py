"""Settings of the whole process. The two commands apply them; importing a package applies none."""

import atexit
import ctypes
import gc
import os
import platform
import sys
import traceback
from collections.abc import Callable
from importlib import import_module


def _close_native_stderr() -> None:
    """Triton's bindings would report the objects that are left uncollected as leaks. Python's messages still show."""
    sys.stderr = open(os.dup(2), "w", buffering=1, errors="backslashreplace")  # noqa: SIM115
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)


def _import_libraries() -> None:
    """Their 400,000 objects live until the end. Searching them for garbage, then and at exit, takes a second."""
    if "supgan_model" in sys.modules or not gc.isenabled():
        return
    atexit.register(_close_native_stderr)  # before the libraries' handlers, and so run after them
    gc.disable()
    try:
        import_module("supgan_model")
    finally:
        gc.freeze()
        gc.enable()


def exit_status(job: Callable[[], int | None], needs_torch: bool = True) -> int:
    """Run `job`. A fault that the user can mend is printed without a traceback."""
    try:
        if needs_torch:
            _import_libraries()
        return job() or 0
    except KeyboardInterrupt:
        return 130
    except Exception as error:
        if not _user_can_mend(error):
            raise
        print(error, file=sys.stderr)
        return 1


def _user_can_mend(error: BaseException) -> bool:
    from supgan_data.errors import UserError

    return isinstance(error, UserError | OSError)


def explain(error: BaseException) -> str:
    """What the user would see of it if it ended the command."""
    if isinstance(error, KeyboardInterrupt):
        return "It was interrupted."
    return str(error) if _user_can_mend(error) else "".join(traceback.format_exception(error)).rstrip()


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, so each step on a CPU would fault its activations in anew."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_max = -1, -4
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_max, 0)
        libc.mallopt(trim_threshold, 2**31 - 1)
