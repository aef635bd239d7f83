"""Running `supgan upscale` over many files: threads read ahead and write behind, while the network runs."""

import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tqdm import tqdm

from supgan_data.errors import UserError
from supgan_data.pictures.decoding import read_picture
from supgan_data.pictures.encoding import write_picture
from supgan_data.pictures.picture import Picture
from supgan_data.pictures.rgb import write_rgb
from supgan_data.pictures.video.formats import is_video
from supgan_data.storage.records import Record
from supgan_data.storage.threads import read_ahead, usable_cores

from .comparison import comparison
from .plan import Job
from .results import ResultFolder
from .upscaler import Upscaler

_READERS = 2
_MAX_WRITERS = 12
_UNWRITTEN_BYTES = 400_000_000
_BAR = "{l_bar}{bar}| {n:.1f}/{total} [{elapsed}<{remaining}]"


@dataclass
class _Task:
    """A job under its final name, with what is still to do."""

    job: Job
    record: Record
    needs_result: bool
    needs_comparison: bool
    picture: Picture | None = None

    @property
    def needs_work(self) -> bool:
        return self.needs_result or self.needs_comparison


class _Write(NamedTuple):
    job: Job
    done: Future[None]
    bytes: int


@dataclass
class JobRunner:
    upscaler: Upscaler
    results: ResultFolder
    quality: int | None = None
    settings: str = ""
    """Whatever else the user chose that may change a result."""
    show_progress: bool = True
    tally: Counter[str] = field(default_factory=Counter)
    """How many jobs were "written", "already there" or "failed"."""

    def run(self, jobs: Sequence[Job]) -> None:
        """A file that fails is named on the standard error stream and counted, and the rest go on."""
        jobs = sorted(jobs, key=lambda job: is_video(job.source))  # no picture waits for a film
        writes: deque[_Write] = deque()
        with (
            self.results.claim(jobs),
            ThreadPoolExecutor(min(usable_cores(), _MAX_WRITERS)) as writers,
            closing(read_ahead(self._prepare, jobs, _READERS)) as tasks,  # type: ignore[type-var]
            tqdm(total=len(jobs), disable=None if self.show_progress else True, bar_format=_BAR) as bar,
        ):
            for index, (job, prepared) in enumerate(tasks):
                with self._failure_counted(job):
                    task = prepared.result()
                    if task.job.target != job.target and task.needs_result:
                        _tell(f"{job.source}: goes to {task.job.target}, since {job.target.name} is another's result.")
                    if is_video(job.source):
                        self._run_video(task)
                    elif task.picture is None:
                        self.tally["already there"] += 1
                    else:
                        size = self._result_bytes(task.picture)
                        self._make_room(writes, size)
                        result = self._enlarge(job, task.picture, bar) if task.needs_result else None
                        writes.append(_Write(job, writers.submit(self._write, task, task.picture, result), size))
                bar.update(index + 1 - bar.n)
            while writes:
                self._settle(writes.popleft())

    def _prepare(self, job: Job) -> _Task:
        plan = self.results.plan
        kind = plan.video if is_video(job.source) else plan.picture_format
        job, record = self.results.place(
            job, f"{self.upscaler.fingerprint} {self.settings} {kind} quality={self.quality}"
        )
        finished = self.results.finished(job.target, record)
        needs_comparison = job.compare and not (finished and self.results.finished(job.comparison, record))
        task = _Task(job, finished or record, finished is None, needs_comparison)
        if task.needs_work and not is_video(job.source):
            task.picture = self.upscaler.read(job.source, plan.picture_format)
        return task

    def _run_video(self, task: _Task) -> None:
        """A video that is damaged counts as failed, on every run, although it has a result."""
        job, damage = task.job, task.record.damage
        if task.needs_work:
            from .video import VideoJob  # pictures alone need no FFmpeg

            video = VideoJob(self.upscaler, job.source, job.target, self.results.plan.video, self.quality)
            if task.needs_result:
                damage = video.run(
                    self.results.hidden,
                    task.record.source_checksum,
                    _tell,
                    lambda damage: self.results.writing(job.target, replace(task.record, damage=damage)),
                    self.show_progress,
                )
            self._write_comparison(task, video.middle_frames)
        if damage:
            raise UserError(f"{job.source}: {damage}")
        self.tally["written" if task.needs_work else "already there"] += 1

    def _result_bytes(self, picture: Picture) -> int:
        width, height = self.upscaler.output_size(picture.frames[0].shape[1], picture.frames[0].shape[0])
        return len(picture.frames) * width * height * picture.frames[0][0, 0].nbytes

    def _make_room(self, writes: deque[_Write], size: int) -> None:
        while writes and (writes[0].done.done() or size + sum(write.bytes for write in writes) > _UNWRITTEN_BYTES):
            self._settle(writes.popleft())

    def _enlarge(self, job: Job, picture: Picture, bar: tqdm) -> Picture:
        try:
            return self.upscaler.enlarge_picture(picture, lambda share: bar.update(0.999 * share))
        except UserError as error:
            raise UserError(f"{job.source}: {error}") from error

    def _write(self, task: _Task, before: Picture, after: Picture | None) -> None:
        job = task.job
        if after is not None:
            with self.results.writing(job.target, task.record):
                write_picture(job.target, after, self.results.plan.picture_format or before.format, self.quality)
        self._write_comparison(task, lambda: (before, after or read_picture(job.target, first_only=True)))

    def _write_comparison(self, task: _Task, before_and_after: Callable[[], tuple[Picture, Picture]]) -> None:
        self.results.remove_outdated(task.job.comparison, task.record)
        if task.needs_comparison:
            sheet = comparison(*before_and_after())
            with self.results.writing(task.job.comparison, task.record):
                write_rgb(task.job.comparison, sheet)

    def _settle(self, write: _Write) -> None:
        with self._failure_counted(write.job):
            write.done.result()
            self.tally["written"] += 1

    @contextmanager
    def _failure_counted(self, job: Job) -> Iterator[None]:
        try:
            yield
        except (UserError, OSError, MemoryError) as error:
            self.tally["failed"] += 1
            _tell(f"{job.source}: out of memory." if isinstance(error, MemoryError) else str(error))


def _tell(message: str) -> None:
    tqdm.write(message, sys.stderr)
