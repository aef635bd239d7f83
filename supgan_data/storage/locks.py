"""Locks that the system frees when their process dies."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from enum import Enum, auto
from pathlib import Path

from filelock import FileLock, Timeout


class Lock(Enum):
    HELD = auto()
    TAKEN = auto()
    """By another process."""
    UNSUPPORTED = auto()
    """Some network file systems have no locks. A marker file is no substitute: it would outlive a dead machine."""


@contextmanager
def try_lock(path: Path, patience: float = 0) -> Iterator[Lock]:
    """Hold `path` for the block if it becomes free within `patience` seconds, and say how that went."""
    with ExitStack() as held:
        try:
            held.enter_context(FileLock(path, timeout=patience, fallback_to_soft=False))
            outcome = Lock.HELD
        except Timeout:
            outcome = Lock.TAKEN
        except (OSError, NotImplementedError):
            outcome = Lock.UNSUPPORTED
        yield outcome
