"""What is kept in the hidden folder `.supgan` beside the results:

records/     for each result, its input, its settings and its own checksum
running/     the names that runs under way will write
replaced/    results that gave up their names to those of other inputs
unfinished/  the frames of videos that are not yet whole
"""

import hashlib
import json
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from supgan_data.errors import UserError

HIDDEN = ".supgan"


def checksum(path: Path) -> str:
    digest = hashlib.sha256()
    try:
        with open(path, "rb") as file:
            while block := file.read(2**20):
                digest.update(block)
    except OSError as error:
        raise UserError(f"{path}: cannot read: {error.strerror}.") from error
    return digest.hexdigest()


def private_name(name: str | Path) -> str:
    """A short file name that stands for a path of any length."""
    return hashlib.sha256(os.fsencode(Path(name).as_posix())).hexdigest()[:32]


def stamp_of(path: Path) -> str:
    """Changes whenever the file does. While it stays the same, the file need not be read for its checksum."""
    try:
        status = path.stat()
    except OSError as error:
        raise UserError(f"{path}: cannot read: {error.strerror}.") from error
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns} {status.st_ino}"


@dataclass(frozen=True)
class Record:
    source: str
    """The input's path, as seen from the output folder."""
    source_stamp: str
    source_checksum: str
    settings: str
    stamp: str = ""
    checksum: str = ""
    """Empty while the result is being written."""
    damage: str = ""
    """What was wrong with an input that gave a result all the same."""
    excerpt: bool = False

    def is_of_input(self, wanted: "Record") -> bool:
        return bool(self.checksum) and self.source_checksum == wanted.source_checksum

    def is_lost_to(self, wanted: "Record") -> bool:
        """Whether `wanted` is no new version of this result, but would take the place of something else."""
        return not self.is_of_input(wanted) or (wanted.excerpt and not self.excerpt)

    def is_as(self, wanted: "Record") -> bool:
        return self.is_of_input(wanted) and self.settings == wanted.settings


def record_path(root: Path, result: Path) -> Path:
    return root / HIDDEN / "records" / f"{private_name(result.relative_to(root))}.json"


def read_record(root: Path, path: Path) -> Record | None:
    """None unless the file is one that a run into the output folder `root` wrote, and has not been changed since."""
    if not path.is_file():
        return None
    try:
        record = Record(**json.loads(record_path(root, path).read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):
        return None
    intact = not record.checksum or record.stamp == stamp_of(path) or record.checksum == checksum(path)
    return record if intact else None


def enlarged_among(top: Path, folders: Iterable[Path], files: Sequence[str]) -> set[str]:
    """Those that a run wrote into one of the `folders` below `top`, or into `top` itself from an input in it.

    Other results in `top` are what the user asked for by naming it.
    """
    found = set()
    for folder in (folder for folder in folders if (top / folder / HIDDEN).is_dir()):
        for name in (name for name in files if Path(name).is_relative_to(folder)):
            if record := read_record(top / folder, top / name):
                beside_its_input = not record.source.startswith("../") and (top / record.source).exists()
                if folder != Path() or beside_its_input:
                    found.add(name)
    return found
