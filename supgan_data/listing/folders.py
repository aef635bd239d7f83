"""Finding the files and pictures in a folder."""

import errno
import os
import stat
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from supgan_data.errors import UserError
from supgan_data.pictures.formats import COMPARISON_SUFFIX, IMAGE_SUFFIXES, LEFT_OUT_SHEET
from supgan_data.storage.records import HIDDEN, enlarged_among

PREPARED = ".supgan-prepared"
"""A file in each folder that `supgan prepare` or `supgan faces extract` wrote."""
_OWN_SHEETS = (COMPARISON_SUFFIX, LEFT_OUT_SHEET)
_CLUTTER = frozenset(
    {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found", "Thumbs.db", "desktop.ini"}
)


def find_files(root: str | Path) -> list[str]:
    """The files at any depth below `root`, as sorted relative paths with forward slashes.

    Hidden files and folders, and what systems leave in folders, are left out. Links are followed, each folder once;
    one that leads round in a circle is passed over.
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
                if entry.name.startswith(".") or entry.name in _CLUTTER:
                    continue
                if _is_file(entry):
                    found.append(prefix + entry.name)
                elif os.path.isdir(entry):
                    pending.append(f"{prefix}{entry.name}/")
    return sorted(found)


def _is_file(entry: os.DirEntry[str]) -> bool:
    """A link to a missing file counts, so that it is named when it is read. A pipe, which would hang, does not."""
    try:
        return stat.S_ISREG(entry.stat().st_mode) if entry.is_symlink() else entry.is_file()
    except OSError as error:
        return error.errno != errno.ELOOP


def find_images(root: str | Path) -> list[str]:
    """Those of `find_files` that are named as pictures."""
    return [name for name in find_files(root) if is_picture_name(name)]


def find_originals(root: str, is_made: Callable[[Path], bool]) -> tuple[list[str], list[str]]:
    """`find_files` without what `supgan upscale` wrote or subfolders that `is_made`, and the folders of those."""
    files = find_files(root)
    folders = {folder for name in {*map(os.path.dirname, files)} for folder in (Path(name), *Path(name).parents)}
    made = tuple(f"{folder.as_posix()}/" for folder in folders - {Path()} if is_made(folder))
    suspects = tuple(f"{folder.as_posix()}/" for folder in folders - {Path()} if Path(root, folder, HIDDEN).is_dir())
    enlarged = enlarged_among(Path(root), [Path(file) for file in files if file.startswith(suspects)])
    dropped = {file for file in files if file.startswith(made)} | {path.as_posix() for path in enlarged}
    return [file for file in files if file not in dropped], sorted({*map(os.path.dirname, dropped)})


def is_picture_name(name: str) -> bool:
    """False for a hidden file, and for our own sheets, which are neither inputs nor results."""
    if os.path.basename(name).startswith(".") or name.endswith(_OWN_SHEETS):
        return False
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def require_pictures(root: str | Path) -> list[str]:
    files = find_images(root)
    if not files and Path(root, "data.mdb").is_file():
        raise UserError(f"{root}: is an LMDB, which only training sets can be. Name a folder of pictures.")
    if not files:
        raise UserError(f"{root}: holds no pictures.")
    return files


def kind_of(name: str) -> str:
    """What a file that is passed over is counted as."""
    own = next((ending for ending in _OWN_SHEETS if name.endswith(ending)), None)
    return own or os.path.splitext(name)[1].lower() or "without an ending"


def by_kind(kinds: Counter[str]) -> str:
    """Such as "12 .cr2, 1 .pdf"."""
    return ", ".join(f"{number} {kind}" for kind, number in kinds.most_common())
