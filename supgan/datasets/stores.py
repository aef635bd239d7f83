"""Where `supgan prepare` writes: a new folder, of files or of an LMDB, with BasicSR's list."""

import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import lmdb

from supgan_data.errors import UserError
from supgan_data.listing.folders import PREPARED
from supgan_data.storage.files import PARTIAL_PREFIX

Writer = Callable[[Sequence[tuple[str, bytes]]], None]
"""Stores PNG files under their names, which have no suffix."""


@contextmanager
def new_folder(target: Path) -> Iterator[Path]:
    """A hidden folder that becomes `target` when the block succeeds, so nobody trains on half a dataset."""
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise UserError(f"{target}: already exists. Name a new folder.")
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=target.parent) as hidden:
        (folder := Path(hidden, "data")).mkdir()
        yield folder
        (folder / PREPARED).touch()
        if target.exists():
            target.rmdir()
        shutil.move(folder, target)


def write_list(folder: Path, names: Sequence[str], side: int) -> None:
    (folder / "meta_info.txt").write_text("".join(f"{name}.png ({side},{side},3) 1\n" for name in names), "utf-8")


@contextmanager
def file_writer(folder: Path) -> Iterator[Writer]:
    def write(files: Sequence[tuple[str, bytes]]) -> None:
        for name, content in files:
            (folder / f"{name}.png").write_bytes(content)

    folder.mkdir(exist_ok=True)
    yield write


@contextmanager
def lmdb_writer(folder: Path) -> Iterator[Writer]:
    def write(files: Sequence[tuple[str, bytes]]) -> None:
        used = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
        database.set_mapsize(used + 2 * sum(len(content) + 2**14 for _, content in files) + 2**24)
        with database.begin(write=True) as transaction:
            for name, content in files:
                transaction.put(name.encode(), content)

    try:
        with lmdb.open(str(folder), sync=False) as database:
            yield write
            database.sync(True)
    except lmdb.Error as error:
        raise UserError(f"Cannot write the LMDB: {error}.") from error
