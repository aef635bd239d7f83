"""Writing files whole or not at all, and never over someone else's."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from supgan_data.errors import UserError

PARTIAL_PREFIX = ".partial-"
_SIGNED_END = 4096


@contextmanager
def atomic_path(path: str | Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a hidden path with the same suffix to write to, which becomes `path` if the block succeeds.

    With `durable`, the file also survives a power cut once the block has ended.
    """
    path = Path(path)
    partial = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(8)}{path.suffix}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        if durable:
            _flush(partial, os.O_RDWR)
        os.replace(partial, path)
        if durable and os.name == "posix":
            _flush(path.parent, os.O_RDONLY)
    except OSError as error:
        raise UserError(f"{path}: cannot write: {error.strerror or error}.") from error
    finally:
        if partial.exists():
            partial.unlink()


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def read_bytes(path: str | Path) -> bytes:
    try:
        return Path(path).read_bytes()
    except OSError as error:
        raise UserError(f"{path}: cannot read: {error.strerror}.") from error
    except MemoryError as error:
        raise UserError(f"{path}: is larger than the free memory.") from error


def write_text(path: Path, text: str) -> None:
    with atomic_path(path) as partial:
        partial.write_bytes(text.encode(errors="backslashreplace"))


def signature(command: str) -> str:
    """What `supgan <command>` puts into the metadata at the start or end of its file, to know it again."""
    return f"Written by supgan {command}"


def check_replaceable(path: Path, command: str) -> None:
    """Refuse a path that is taken, unless by a file with the `signature` of `command`."""
    if not path.exists():
        return
    if path.is_file():
        with open(path, "rb") as file:
            ends = file.read(_SIGNED_END)
            file.seek(max(0, path.stat().st_size - _SIGNED_END))
            ends += file.read()
        if signature(command).encode() in ends:
            return
    raise UserError(f"{path}: exists, and `supgan {command}` did not write it. Choose another name, or remove it.")
