"""Finding the files and pictures in a folder."""

import errno
import logging
import os
import stat
from collections import Counter, deque
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from supgan_data.errors import UserError
from supgan_data.pictures.formats import COMPARISON_SUFFIX, CONTACT_SHEET, IMAGE_SUFFIXES, LEFT_OUT_SHEET
from supgan_data.pictures.video.formats import holds_video
from supgan_data.storage.records import enlarged_among

PREPARED = ".supgan-prepared"
"""A file in each folder that `supgan prepare` or `supgan faces extract` wrote."""
_CLUTTER = frozenset(
    {"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found", "Thumbs.db", "desktop.ini"}
)
_NOT_COUNTED = ("meta_info.txt", "lock.mdb")


def find_files(root: str | Path) -> list[str]:
    """The files at any depth below `root`, as sorted relative paths with forward slashes.

    Hidden files and folders, and what systems leave in folders, are left out. Links are followed, each folder once
    and under its own name if it has one there; a link that leads round in a circle is passed over.
    """
    if not os.path.isdir(root):
        raise UserError(f"{root}: no such folder.")
    found: list[str] = []
    seen: set[str] = set()
    pending = deque([""])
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
                    (pending.appendleft if entry.is_symlink() else pending.append)(f"{prefix}{entry.name}/")
    return sorted(found)


def _is_file(entry: os.DirEntry[str]) -> bool:
    """A link to a missing file counts, so that it is named when it is read. A pipe, which would hang, does not."""
    try:
        return stat.S_ISREG(entry.stat().st_mode) if entry.is_symlink() else entry.is_file()
    except OSError as error:
        return error.errno != errno.ELOOP


def _sheet(name: str) -> str | None:
    """Which of our own sheets it is. They are neither inputs nor results."""
    if name.endswith(COMPARISON_SUFFIX):
        return COMPARISON_SUFFIX
    if name.endswith("_preview.png") and Path(name).parent.name == "results":
        return "preview"
    return base if (base := os.path.basename(name)) in (LEFT_OUT_SHEET, CONTACT_SHEET) else None


def is_picture_name(name: str) -> bool:
    if os.path.basename(name).startswith(".") or _sheet(name):
        return False
    return os.path.splitext(name)[1].lower() in IMAGE_SUFFIXES


def is_input(path: str) -> bool:
    """Whether it is a picture or a video."""
    return is_picture_name(path) or holds_video(path)


def is_prepared(folder: Path) -> bool:
    return (folder / PREPARED).exists()


def holds_prepared_inputs(folder: Path) -> bool:
    return folder.name in ("lq", "lq.lmdb") and is_prepared(folder.parent)


def is_derived(folder: Path) -> bool:
    """Prepared inputs, or the pictures that a run's validation or test saved."""
    return holds_prepared_inputs(folder) or (folder.name == "visualization" and any(folder.parent.glob("t*_*.log")))


class Survey(NamedTuple):
    files: list[str]
    passed_over: Counter[str]
    """How many other files there are of each kind."""

    def noted(self, root: str | Path) -> list[str]:
        """The files, once the others are counted in the log."""
        if self.passed_over:
            logging.getLogger("basicsr").warning("%s: passed over %s.", root, by_kind(self.passed_over))
        return self.files


def survey(
    root: str | Path,
    wanted: Callable[[str], bool] = is_picture_name,
    is_made: Callable[[Path], bool] | None = is_derived,
) -> Survey:
    """Those of `find_files` whose paths are `wanted`.

    What was made from other pictures is no original: the results of `supgan upscale`, and subfolders that `is_made`.
    With None, both count like any other file.
    """
    names, made = find_files(root), set()
    if is_made is not None:
        folders = {folder for name in {*map(os.path.dirname, names)} for folder in (Path(name), *Path(name).parents)}
        prefixes = tuple(f"{folder.as_posix()}/" for folder in folders - {Path()} if is_made(root / folder))
        made = {name for name in names if name.startswith(prefixes)} | enlarged_among(Path(root), folders, names)
    found = Survey([], Counter())
    for name in names:
        if name in made:
            found.passed_over["made by an earlier run"] += 1
        elif wanted(os.path.join(root, name)):
            found.files.append(name)
        elif os.path.basename(name) not in _NOT_COUNTED:
            found.passed_over[_sheet(name) or os.path.splitext(name)[1].lower() or "without an ending"] += 1
    return found


def require_pictures(root: str | Path, *, results: bool = False) -> Survey:
    """The originals, or with `results` every picture."""
    found = survey(root, is_made=None) if results else survey(root)
    if not found.files and Path(root, "data.mdb").is_file():
        raise UserError(f"{root}: is an LMDB, which only training sets can be. Name a folder of pictures.")
    if not found.files:
        raise UserError(f"{root}: holds no pictures{only(found.passed_over)}.")
    return found


def by_kind(kinds: Counter[str]) -> str:
    """Such as "12 .cr2, 1 .pdf"."""
    return ", ".join(f"{number} {kind}" for kind, number in kinds.most_common())


def only(kinds: Counter[str]) -> str:
    """To follow "holds no pictures"."""
    return f", only {by_kind(kinds)}" if kinds else ""
