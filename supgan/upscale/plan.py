"""Which file `supgan upscale` writes for each input, such that nothing is lost."""

import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from supgan_data.errors import UserError
from supgan_data.listing.folders import find_images
from supgan_data.pictures.formats import FORMATS, IMAGE_SUFFIXES, format_of


@dataclass(frozen=True)
class Job:
    source: Path
    target: Path
    comparison: Path | None

    def is_finished(self) -> bool:
        return self.target.is_file() and (self.comparison is None or self.comparison.is_file())


def plan_jobs(inputs: Sequence[Path], output: Path, suffix: str | None, compare: bool) -> list[Job]:
    """`suffix`, such as ".png", is that of the format to convert to. Raises before anything is written."""
    if missing := [f"{path}: no such file or folder." for path in inputs if not path.exists()]:
        raise UserError("\n".join(missing))
    if output.exists() and not output.is_dir():
        raise UserError(f"{output}: is a file. The output must be a folder.")
    names = _told_apart(_find_sources(inputs, output))
    if suffix:
        names = _converted(names, suffix)
    names = _numbered(names)
    jobs = [
        Job(source, output / name, output / f"{name}.compare.png" if compare else None)
        for source, name in names.items()
    ]
    _check_nothing_is_lost(jobs)
    return jobs


def _find_sources(inputs: Sequence[Path], output: Path) -> dict[Path, Path]:
    """Each picture, once, with its path below the output folder."""
    found: dict[str, tuple[Path, Path]] = {}
    results = output.resolve()
    folders = {path.resolve() for path in inputs if path.is_dir()}
    for path in inputs:
        if not path.is_dir():
            found.setdefault(os.path.abspath(path), (path, Path(path.name)))
            continue
        prefix = Path(path.resolve().name if len(folders) > 1 else "")
        names = find_images(path)
        if not path.resolve().is_relative_to(results):  # earlier results inside the input folder are no inputs
            names = [name for name in names if not (path / name).parent.resolve().is_relative_to(results)]
        if not names:
            raise UserError(f"{path}: holds no pictures. These endings count: {' '.join(sorted(IMAGE_SUFFIXES))}")
        for name in names:
            found.setdefault(os.path.abspath(path / name), (path / name, prefix / name))
    return dict(found.values())


def _key(path: Path) -> str:
    """Equal for names that are one file on a Mac, on Windows or on a memory card."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def _told_apart(names: dict[Path, Path]) -> dict[Path, Path]:
    """Namesakes from different folders keep as much of their paths as tells them apart."""
    groups = defaultdict(list)
    for source, name in names.items():
        groups[_key(name)].append(source)
    names = dict(names)
    for group in groups.values():
        if len({source.parent for source in group}) > 1:
            common = os.path.commonpath([os.path.abspath(source) for source in group])
            names |= {source: Path(os.path.relpath(source, common)) for source in group}
    return names


def _converted(names: dict[Path, Path], suffix: str) -> dict[Path, Path]:
    """a.jpg becomes a.png, or a.jpg.png where a.png or a.tif wants that name too."""
    suffixes = FORMATS[format_of(f"name{suffix}")].suffixes
    short = {s: name if name.suffix.lower() in suffixes else name.with_suffix(suffix) for s, name in names.items()}
    wanted = Counter(map(_key, short.values()))
    return {
        source: short[source] if wanted[_key(short[source])] == 1 or short[source] == name else Path(f"{name}{suffix}")
        for source, name in names.items()
    }


def _numbered(names: dict[Path, Path]) -> dict[Path, Path]:
    """Names that still clash, such as a.png and A.png, get a number: "a (2).png"."""
    wanted = set(map(_key, names.values()))
    given: dict[str, tuple[Path, Path]] = {}
    for source, name in names.items():
        free, numbers = name, count(2)
        while _key(free) in given or (free != name and _key(free) in wanted):
            free = name.with_stem(f"{name.stem} ({next(numbers)})")
        given[_key(free)] = source, free
    return dict(given.values())


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _check_nothing_is_lost(jobs: Sequence[Job]) -> None:
    sources = {_identity(job.source) for job in jobs} - {None}
    writers: dict[str, Path] = {}
    for job in jobs:
        for path in filter(None, (job.target, job.comparison)):
            if _identity(path) in sources:
                raise UserError(f"{path}: is an input, which is never overwritten. Choose another output folder.")
            other = writers.setdefault(_key(path), job.source)
            if other != job.source:
                raise UserError(f"{other} and {job.source} would both be written to {path}. Rename one of them.")
