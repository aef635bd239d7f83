"""Where training pictures are: folders, `meta_info` lists and LMDBs."""

import logging
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import NamedTuple
from unicodedata import normalize

import lmdb
import numpy as np

from supgan_data.errors import UserError
from supgan_data.pictures.rgb import SampleReader
from supgan_data.storage.files import read_bytes

from .folders import is_picture_name, survey
from .pairing import pair_files

# BasicSR's lists may follow a name with its shape and a compression level: "a.png (480,480,3) 1".
_SHAPE = re.compile(r"\s\(\d+,\s*\d+,\s*\d\)(\s+\d+)?$")
# Real-ESRGAN's lists of pairs have "gt.png, lq.png" on a line. Names may hold commas too.
_PAIR = re.compile(r"(.+?\.\w{3,4}[\"']?)\s*,\s*(.+)")


def is_lmdb(root: str) -> bool:
    return os.path.isfile(os.path.join(root, "data.mdb"))


@cache  # lmdb refuses to open one database twice in a process
def _database(real_path: str) -> lmdb.Environment:
    database = lmdb.open(real_path, readonly=True, lock=False, readahead=False, max_spare_txns=0)
    page_size = database.stat()["psize"]
    with open(os.path.join(real_path, "data.mdb"), "rb") as file:
        file.seek(database.info()["last_pgno"] * page_size)
        last_page = file.read(page_size)
    if len(last_page) < page_size or not any(last_page):  # lmdb would kill the process on reaching such a page
        database.close()
        raise UserError(f"{real_path}: the end of its data.mdb is missing. Copy it again.")
    return database


@contextmanager
def _reading(root: str) -> Iterator[lmdb.Transaction]:
    try:
        with _database(os.path.realpath(root)).begin() as transaction:
            yield transaction
    except lmdb.Error as error:
        raise UserError(f"{root}: not a readable LMDB ({error}). Copy it again.") from error


class Entry(NamedTuple):
    """One picture: a file below a folder, or a key of an LMDB."""

    root: str
    name: str
    in_lmdb: bool = False

    def __str__(self) -> str:
        return os.path.join(self.root, self.name)

    @property
    def stem(self) -> str:
        return self.name if self.in_lmdb else os.path.splitext(self.name)[0]

    @property
    def file_name(self) -> str:
        """With a suffix, which an LMDB's key lacks."""
        return f"{self.name}.png" if self.in_lmdb else self.name

    def read(self, reader: SampleReader | None = None) -> np.ndarray:
        """(H, W, 3) uint8 RGB."""
        return (reader or SampleReader()).read(self.content(), str(self))

    def content(self) -> bytes:
        """The undecoded bytes."""
        if not self.in_lmdb:
            return read_bytes(str(self))
        with _reading(self.root) as transaction:
            content = transaction.get(os.fsencode(self.name))
        if content is None:
            raise UserError(f"{self}: no such key in the LMDB.")
        return bytes(content)


def list_root(root: str) -> list[Entry]:
    if not is_lmdb(root):
        files = survey(root, lambda path: is_picture_name(path) or os.path.basename(path) == "data.mdb").noted(root)
        databases = [os.path.join(root, os.path.dirname(name)) for name in files if name.endswith("/data.mdb")]
        pictures = [Entry(root, name) for name in filter(is_picture_name, files)]
        return pictures + [entry for database in databases for entry in list_root(database)]
    with _reading(root) as transaction:
        return [Entry(root, os.fsdecode(bytes(key)), True) for key in transaction.cursor().iternext(values=False)]


def list_entries(roots: Sequence[str], meta_info: str | None = None) -> list[Entry]:
    """Every picture below `roots`, or those that the list names."""
    if meta_info is None:
        return [entry for root in roots for entry in list_root(root)]
    return [row[0] for row in _listed(meta_info, [roots])]


def list_pairs(
    gt_roots: Sequence[str], lq_roots: Sequence[str], meta_info: str | None = None, template: str = "{}"
) -> list[tuple[Entry, Entry]]:
    """(ground truth, input) for each picture. They pair by name, unless the list gives both."""
    rows = _listed(meta_info, [gt_roots, lq_roots]) if meta_info else [[entry] for entry in list_entries(gt_roots)]
    inputs: dict[Entry, Entry] = {}
    for gt_root, lq_root in zip(gt_roots, lq_roots, strict=True):
        if truths := [row[0] for row in rows if len(row) == 1 and row[0].root == gt_root]:
            inputs |= _inputs_by_name(truths, there := list_root(lq_root), template)
            if not meta_info and (spare := sorted({*there} - {*inputs.values()})):
                message = "%s: passed over %d with no ground truth, such as %s."
                logging.getLogger("basicsr").warning(message, lq_root, len(spare), spare[0].name)
    if lone := [row[0] for row in rows if len(row) == 1 and row[0] not in inputs]:
        others = f", nor have {len(lone) - 1:,} more" if len(lone) > 1 else ""
        raise UserError(f"{lone[0]}: has no single input of that name in {', '.join(lq_roots)}{others}.")
    return [(row[0], row[1] if len(row) == 2 else inputs[row[0]]) for row in rows]


def _inputs_by_name(truths: Sequence[Entry], inputs: Sequence[Entry], template: str) -> dict[Entry, Entry]:
    def input_name(truth: Entry) -> str:
        folder, slash, stem = truth.stem.rpartition("/")
        return folder + slash + template.replace("{}", stem) + os.path.splitext(truth.file_name)[1]

    wanted = {input_name(truth): truth for truth in truths}
    there = {entry.file_name: entry for entry in inputs}
    return {wanted[name]: there[found] for name, found in pair_files(list(wanted), list(there)).items()}


def _lines(meta_info: str) -> Iterator[tuple[int, str]]:
    try:
        text = Path(meta_info).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{meta_info}: is not UTF-8 text. Save it as UTF-8.") from error
    for number, line in enumerate(text.split("\n"), 1):
        if line := _SHAPE.sub("", line.strip()).strip():
            yield number, line


def _listed(meta_info: str, columns: Sequence[Sequence[str]]) -> list[list[Entry]]:
    """The entries on each line of a list. `columns` has the roots of the first name, and of the second if any."""
    keys = {root: {entry.name for entry in list_root(root)} for roots in columns for root in roots if is_lmdb(root)}

    def locate(name: str, roots: Sequence[str]) -> Entry | None:
        plain = name.strip("\"'").replace("\\", "/").removeprefix("./")
        # macOS stores accents as separate characters.
        for spelling in dict.fromkeys((plain, name, normalize("NFC", plain), normalize("NFD", plain))):
            for root in roots:
                if root not in keys:
                    if os.path.exists(os.path.join(root, spelling)):
                        return Entry(root, spelling)
                elif key := next((k for k in (os.path.splitext(spelling)[0], spelling) if k in keys[root]), None):
                    return Entry(root, key, True)
        return None

    rows, missing = [], []
    for number, line in _lines(meta_info):
        found = [locate(line, columns[0])]
        if found[0] is None and len(columns) == 2 and (pair := _PAIR.fullmatch(line)):
            found = [locate(name, roots) for name, roots in zip(pair.groups(), columns, strict=True)]
        row = [entry for entry in found if entry]
        if len(row) < len(found):
            if not line.startswith("#"):
                missing.append(f"line {number}: {line[:200]!r}")
        elif row[0].in_lmdb or is_picture_name(row[0].name):
            rows.append(row)
    if missing:
        raise UserError(
            f"{meta_info}: {', '.join(columns[0])} lacks {len(missing)} of its names ({'; '.join(missing[:3])}). "
            "Each line needs one path below that folder."
        )
    return rows
