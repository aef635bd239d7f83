"""Finding pictures in folders, and writing files whole or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from supgan_data.errors import UserError

IMAGE_SUFFIXES = frozenset(
    {".png", ".apng", ".jpg", ".jpeg", ".jpe", ".jfif", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif"}
    | {".heic", ".heif", ".jp2", ".ppm", ".pgm"}
)
_CLUTTER_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})
PARTIAL_PREFIX = ".partial-"


def find_images(root: str | Path) -> list[str]:
    """The pictures at any depth below `root`, as sorted relative paths with forward slashes.

    Hidden files and folders, and files of other kinds, are left out. Links are followed, each folder once.
    """
    if not os.path.isdir(root):
        raise UserError(f"{root}: no such folder.")
    found: list[str] = []
    seen: set[str] = set()
    pending = [""]
    while pending:
        prefix = pending.pop()
        folder = os.path.realpath(os.path.join(root, prefix))
        if folder in seen:
            continue
        seen.add(folder)
        with os.scandir(folder) as entries:
            for entry in sorted(entries, key=lambda entry: entry.name, reverse=True):
                if entry.name.startswith(".") or entry.name in _CLUTTER_FOLDERS:
                    continue
                if entry.is_dir():
                    pending.append(f"{prefix}{entry.name}/")
                elif os.path.splitext(entry.name)[1].lower() in IMAGE_SUFFIXES:
                    found.append(prefix + entry.name)
    return sorted(found)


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
