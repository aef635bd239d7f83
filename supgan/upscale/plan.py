"""Which file `supgan upscale` writes for each input, such that nothing is lost."""

import mimetypes
import os
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from supgan_data.errors import UserError
from supgan_data.listing.folders import is_input, only, survey
from supgan_data.pictures.formats import COMPARISON_SUFFIX, FORMATS, IMAGE_SUFFIXES, format_of
from supgan_data.pictures.video.formats import CONTAINER_SUFFIXES, VIDEO_SUFFIXES, container_of, is_video
from supgan_data.pictures.video.options import VideoOptions

_READ = IMAGE_SUFFIXES | VIDEO_SUFFIXES
_WITH_QUALITY = {suffix for name in ("JPEG", "WEBP", "AVIF", "HEIF") for suffix in FORMATS[name].suffixes}
_WRITTEN = IMAGE_SUFFIXES | set(CONTAINER_SUFFIXES)


@dataclass(frozen=True)
class Job:
    source: Path
    target: Path
    compare: bool = False

    @property
    def comparison(self) -> Path:
        return self.target.with_name(self.target.name + COMPARISON_SUFFIX)

    @property
    def outputs(self) -> list[Path]:
        return [self.target, self.comparison] if self.compare else [self.target]


@dataclass(frozen=True)
class Plan:
    folder: Path
    jobs: list[Job]
    one_file: bool
    """Whether the output was given as the name of the one result."""
    picture_format: str | None
    """To convert pictures to."""
    video: VideoOptions
    passed_over: Counter[str]
    """How many files of each other kind the input folders hold."""

    @property
    def uses_quality(self) -> bool:
        """Whether any result may be lossy. A video says for itself if its codec has no quality."""
        return any(is_video(job.source) or job.target.suffix.lower() in _WITH_QUALITY for job in self.jobs)


def make_plan(inputs: Sequence[Path], output: str, suffix: str | None, compare: bool, video: VideoOptions) -> Plan:
    """Raises before anything is written.

    `output` is as it was typed: a closing slash makes it a folder. `suffix`, such as ".png" or ".mkv", is that of the
    format to convert the pictures or the videos to.
    """
    if missing := [f"{path}: no such file or folder." for path in inputs if not path.exists()]:
        raise UserError("\n".join(missing))
    if suffix and suffix not in _WRITTEN:
        raise UserError(f"--format {suffix[1:]} is not known. Choose from {' '.join(sorted(_WRITTEN))}")
    passed_over: Counter[str] = Counter()
    folder, one_file = Path(output), _names_a_file(output)
    if one_file:
        folder, names = folder.parent, _only_name(inputs, folder, suffix)
        suffix = Path(output).suffix.lower()
    else:
        if folder.exists() and not folder.is_dir():
            raise UserError(f"{folder}: is a file. The output must be a folder, or be named as a picture or video.")
        names = _told_apart(_find_sources(inputs, folder, passed_over))
        names = _numbered(_converted(names, suffix, video))
    _check_choices_apply(list(names), suffix, video)
    jobs = [Job(source, folder / name, compare) for source, name in names.items()]
    _check_nothing_is_lost(jobs)
    picture_format = format_of(f"name{suffix}") if suffix in IMAGE_SUFFIXES else None
    return Plan(folder, jobs, one_file, picture_format, video, passed_over)


def _check_choices_apply(sources: Sequence[Path], suffix: str | None, video: VideoOptions) -> None:
    videos = sum(map(is_video, sources))
    if not videos and video != VideoOptions():
        raise UserError("--codec, --start, --length and --deinterlace are for videos, and no input is one.")
    if not videos and suffix in VIDEO_SUFFIXES:
        raise UserError(f"{suffix} is for videos, and no input is one.")
    if videos == len(sources) and suffix in IMAGE_SUFFIXES:
        raise UserError(f"{suffix} is for pictures, and no input is one.")


def _same_format(suffix: str) -> tuple[str, ...]:
    """Every ending of the format that has this one."""
    return (
        CONTAINER_SUFFIXES[suffix].suffixes if suffix in VIDEO_SUFFIXES else FORMATS[format_of(f"a{suffix}")].suffixes
    )


def _names_a_file(output: str) -> bool:
    """By its ending, which may be that of a format that cannot be written: nobody wants a folder called out.pdf."""
    if output.endswith(("/", os.sep)) or os.path.isdir(output):
        return False
    suffix = Path(output).suffix.lower()
    media_type = mimetypes.guess_type(f"name{suffix}")[0] or ""
    return suffix in _READ or media_type.startswith(("image/", "video/", "application/pdf"))


def _only_name(inputs: Sequence[Path], target: Path, suffix: str | None) -> dict[Path, Path]:
    if len(inputs) > 1 or inputs[0].is_dir():
        raise UserError(f"{target}: names one file, so the input must be one file. For a folder, end it in a slash.")
    endings = container_of(target).suffixes if is_video(inputs[0]) else FORMATS[format_of(target)].suffixes
    if suffix and suffix not in endings:
        raise UserError(f"{target}: its ending is not that of --format {suffix[1:]}.")
    return {inputs[0]: Path(target.name)}


def _find_sources(inputs: Sequence[Path], output: Path, passed_over: Counter[str]) -> dict[Path, Path]:
    """Each picture and video, once, with its path below the output folder. Other files are counted in `passed_over`."""
    found: dict[str, tuple[Path, Path]] = {}
    results = output.resolve()
    folders = {path.resolve() for path in inputs if path.is_dir()}
    for path in dict.fromkeys(inputs):
        if not path.is_dir():
            found.setdefault(os.path.abspath(path), (path, Path(path.name)))
            continue
        prefix = Path(path.resolve().name if len(folders) > 1 else "")
        names, others = survey(path, is_input, lambda sub: sub.resolve() == results)
        if not names:
            raise UserError(
                f"{path}: holds no pictures or videos{only(others)}. These endings count: {' '.join(sorted(_READ))}"
            )
        passed_over.update(others)
        for name in names:
            found.setdefault(os.path.abspath(path / name), (path / name, prefix / name))
    return dict(found.values())


def numbered_names(path: Path) -> Iterator[Path]:
    """For a.png: "a (2).png", "a (3).png" and so on."""
    return (path.with_stem(f"{path.stem} ({number})") for number in count(2))


def name_key(path: Path) -> str:
    """Equal for names that are one file on a Mac, on Windows or on a memory card."""
    return unicodedata.normalize("NFC", str(path)).casefold()


def _told_apart(names: dict[Path, Path]) -> dict[Path, Path]:
    """Namesakes from different folders keep as much of their paths as tells them apart."""
    groups = defaultdict(list)
    for source, name in names.items():
        groups[name_key(name)].append(source)
    names = dict(names)
    for group in groups.values():
        if len({source.parent for source in group}) > 1:
            common = os.path.commonpath([os.path.abspath(source) for source in group])
            names |= {source: Path(os.path.relpath(source, common)) for source in group}
    return names


def _converted(names: dict[Path, Path], suffix: str | None, video: VideoOptions) -> dict[Path, Path]:
    """a.jpg becomes a.png, or a.jpg.png where a.png or a.tif wants that name too."""
    names = {s: name.with_stem(name.stem + video.excerpt_mark) if is_video(s) else name for s, name in names.items()}
    short = {source: _with_ending(name, _ending_for(source, suffix, video)) for source, name in names.items()}
    wanted = Counter(map(name_key, short.values()))
    for source, name in names.items():
        if short[source] != name and wanted[name_key(short[source])] > 1:
            short[source] = Path(f"{name}{short[source].suffix}")
    return short


def _ending_for(source: Path, suffix: str | None, video: VideoOptions) -> str | None:
    if not is_video(source):
        return suffix if suffix in IMAGE_SUFFIXES else None
    if suffix in VIDEO_SUFFIXES:
        return suffix
    try:
        from supgan_data.pictures.video.choosing import default_container  # pictures alone need no FFmpeg

        return default_container(source, video.codec).suffixes[0]
    except UserError:  # it is named when its turn comes
        return None if source.suffix.lower() in CONTAINER_SUFFIXES else ".mp4"


def _with_ending(name: Path, suffix: str | None) -> Path:
    return name if suffix is None or name.suffix.lower() in _same_format(suffix) else name.with_suffix(suffix)


def _numbered(names: dict[Path, Path]) -> dict[Path, Path]:
    """Names that still clash, such as a.png and A.png, get a number: "a (2).png"."""
    wanted = set(map(name_key, names.values()))
    given: dict[str, tuple[Path, Path]] = {}
    for source, name in names.items():
        free, others = name, numbered_names(name)
        while name_key(free) in given or (free != name and name_key(free) in wanted):
            free = next(others)
        given[name_key(free)] = source, free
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
        for path in job.outputs:
            if _identity(path) in sources:
                raise UserError(f"{path}: is an input, which is never overwritten. Choose another output.")
            other = writers.setdefault(name_key(path), job.source)
            if other != job.source:
                raise UserError(f"{other} and {job.source} would both be written to {path}. Rename one of them.")
