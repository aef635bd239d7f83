"""Finding the pictures in a folder."""

import os
from pathlib import Path

from supgan_data.errors import UserError
from supgan_data.pictures.formats import IMAGE_SUFFIXES

_CLUTTER_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"})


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


def require_pictures(root: str | Path) -> list[str]:
    files = find_images(root)
    if not files:
        raise UserError(f"{root}: holds no pictures.")
    return files
